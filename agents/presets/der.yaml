# van Hasselt, Hessel and Aslanides (2019), When to use parametric models in reinforcement
# learning? Data-efficient Rainbow, for the 100,000 steps of Atari 100k.
extends: rainbow
frames: 400k
network: {torso: data_efficient, hidden: 256, noisy_sigma: 0.1}
replay: {capacity_steps: 100k, start_frames: 6400}
target: {n_steps: 20, period_frames: 8k} # 2,000 updates
learner.every_steps: 1
optimiser.learning_rate: 1e-4
evaluation: {every_frames: 400k, episodes: 100, epsilon: 0.001}
