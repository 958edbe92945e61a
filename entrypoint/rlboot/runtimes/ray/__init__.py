"""A Ray cluster of rlboot's own, on which the job runs once."""
