"""verl's FSDP checkpoints, on nodes that need not share a disk."""
