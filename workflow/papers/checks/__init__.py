"""Experiments from no paper, which check that the agents learn as they should."""
