"""What is kept of a run besides its model: its metrics, the alarms that they raise, and the files that it leaves."""
