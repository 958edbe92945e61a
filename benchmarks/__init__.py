"""`make bench`: rlbake beside the alternatives. docs/measurements.md has the methods and the figures."""
