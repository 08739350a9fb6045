"""Acting, the loop, evaluation, checkpoints and the run record."""
