"""Preflight: fix what can be fixed on each node, and refuse a job that cannot work."""
