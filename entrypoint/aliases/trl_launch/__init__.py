"""An earlier name of rltrain.trl."""
