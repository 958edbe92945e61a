"""An earlier name of rltrain.verl.cpu and rltrain.tiny."""
