"""Starts jobs and ends them: launchers, the MPI library, Slurm, signals and settings."""
