"""The fork server imports the trainer's libraries once on each node, and forks the trainer's processes from itself.

Each of them still starts as a Python of its own. That becomes a stub, which stands in for the fork until it ends.
"""
