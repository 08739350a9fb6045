# Vieillard, Pietquin and Geist (2020), Munchausen reinforcement learning.
extends: dqn
protocol: sticky
replay.start_frames: 80k
target: {munchausen_alpha: 0.9, munchausen_tau: 0.03, period_frames: 32k, life_loss_terminal: false}
learner.reduction: mean
optimiser: {rule: adam, learning_rate: 5e-5, epsilon: 3.125e-4}
epsilon: {final: 0.01, decay_frames: 1M}
evaluation.epsilon: 0.001
