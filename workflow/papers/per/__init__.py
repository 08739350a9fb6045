"""Schaul et al. (2016), Prioritized experience replay."""
