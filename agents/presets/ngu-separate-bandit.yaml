# Badia et al. (2020), Agent57, figure 4: both improvements, still with the short trace.
extends: ngu-bandit
network.separate: true
