"""Job execution on SLURM or a multi-GPU host, and the `run`, `plan` and `status` commands."""
