"""van Hasselt, Guez and Silver (2016), Deep reinforcement learning with double Q-learning."""
