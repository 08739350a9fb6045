"""Badia et al. (2020), Never give up: learning directed exploration strategies."""
