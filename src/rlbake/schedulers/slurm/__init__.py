"""Slurm: one sbatch script, in which one srun starts the image on every node, and following its job."""
