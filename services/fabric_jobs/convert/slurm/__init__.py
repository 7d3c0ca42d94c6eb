"""sbatch scripts, read as Slurm reads them."""
