"""The speed table of docs/reference/performance.md, measured on the Slurm lab."""
