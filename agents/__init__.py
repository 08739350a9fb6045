"""Learning. Nothing here imports Snakemake, pandas or plotting."""
