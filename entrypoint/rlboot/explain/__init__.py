"""Find the root cause of a failure in a log."""
