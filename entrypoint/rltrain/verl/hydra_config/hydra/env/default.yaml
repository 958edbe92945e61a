# @package _global_
# Hydra's own file of this name is empty, and is there for a site to replace.
hydra:
  callbacks:
    rlbake:
      _target_: rltrain.callback.Callback
