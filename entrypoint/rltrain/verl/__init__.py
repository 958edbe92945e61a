"""Stands between a job's script and verl's trainer: it checks the settings, resumes, trains and exports.

verl is not changed, and neither it nor torch is imported here. `__main__` is the whole story.
"""
