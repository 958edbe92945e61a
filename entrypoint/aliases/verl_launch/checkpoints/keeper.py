from rltrain.verl.checkpoints.keeper import Keeper

__all__ = ["Keeper"]
