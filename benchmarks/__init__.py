"""Speed and memory, measured against Stable-Baselines3 and against the floor."""
