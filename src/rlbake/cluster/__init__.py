"""A local cluster of containers: plan it, run it, collect its files, sum it up."""
