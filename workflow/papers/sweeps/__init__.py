"""The figure of a study's own sweeps."""
