"""Kapturowski et al. (2019), Recurrent experience replay in distributed reinforcement learning."""
