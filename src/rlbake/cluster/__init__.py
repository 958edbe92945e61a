"""A local cluster of containers: plan it, run it, collect its files, print a summary."""
