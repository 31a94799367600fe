"""The Slurm backend's side of `doctor`, `init` and `login`."""
