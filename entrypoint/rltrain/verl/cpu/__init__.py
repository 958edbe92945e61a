"""A plug-in that lets an unpatched verl train on CPUs.

Nothing happens on import. verl loads `rltrain.verl.cpu.register` in each of its processes, because
rlboot names it in VERL_USE_EXTERNAL_MODULES for a rehearsal.
"""
