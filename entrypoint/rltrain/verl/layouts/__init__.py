"""The files that each back end saves in a checkpoint, by their names within global_step_N/."""
