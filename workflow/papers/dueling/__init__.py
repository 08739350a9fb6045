"""Wang et al. (2016), Dueling network architectures for deep reinforcement learning."""
