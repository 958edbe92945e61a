"""Start the job's process, watch it, and stop it."""
