# Dabney, Rowland, Bellemare and Munos (2018), Distributional reinforcement learning with quantile
# regression: QR-DQN-1.
extends: c51
network: {distribution: quantile, quantiles: 200}
learner.loss: quantile
optimiser.learning_rate: 5e-5
