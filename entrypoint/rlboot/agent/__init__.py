"""A node's life, from discovery to the verdict. Start at `life.py`."""
