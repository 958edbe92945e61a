"""An earlier name of rltrain.verl."""
