"""The link: one TCP connection from each worker to the head. It carries facts and verdicts, never commands."""
