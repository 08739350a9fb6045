"""Explorers, the intrinsic reward, arms and the bandit."""
