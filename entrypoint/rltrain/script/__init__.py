"""Make a launch script that was written for one machine mean the same on rlboot's cluster."""
