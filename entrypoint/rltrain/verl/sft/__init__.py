"""verl's SFT trainer, which torchrun starts on each node. Start at `planner.py`."""
