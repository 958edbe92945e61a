import rltrain.verl.cpu.register  # noqa: F401
