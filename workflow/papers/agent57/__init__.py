"""Badia et al. (2020), Agent57: outperforming the Atari human benchmark."""
