"""Running work side by side: on ranks, in containers and through SLURM. Nothing here knows what the work is."""
