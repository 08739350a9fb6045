# Fortunato et al. (2018), Noisy networks for exploration: NoisyNet-DQN.
extends: dqn
network.noisy_sigma: 0.5
epsilon.rule: greedy
evaluation.epsilon: 0
