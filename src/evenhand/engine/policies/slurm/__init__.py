"""The policy `slurm`, which follows Slurm's multifactor priority and its two scheduling loops."""
