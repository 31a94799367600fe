"""The speed table of docs/performance.md, measured on the Slurm lab."""
