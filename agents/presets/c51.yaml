# Bellemare, Dabney and Munos (2017), A distributional perspective on reinforcement learning.
extends: dqn
network: {distribution: categorical, atoms: 51, value_min: -10, value_max: 10}
learner: {loss: categorical, reduction: mean}
optimiser: {rule: adam, learning_rate: 2.5e-4, epsilon: 3.125e-4, clip_norm: 10} # 0.01 / 32
epsilon.final: 0.01
evaluation.epsilon: 0.001
