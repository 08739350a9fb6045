"""The Atari 100k benchmark's agents: van Hasselt et al. (2019) and Agarwal et al. (2021)."""
