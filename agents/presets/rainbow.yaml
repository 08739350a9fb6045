# Hessel et al. (2018), Rainbow: combining improvements in deep reinforcement learning.
extends: c51
network: {head: dueling, noisy_sigma: 0.5}
replay: {start_frames: 80k, sampler: proportional, alpha: 0.5, beta_start: 0.4, beta_final: 1}
target: {period_frames: 32k, double: true, n_steps: 3}
optimiser: {learning_rate: 6.25e-5, epsilon: 1.5e-4}
epsilon.rule: greedy
evaluation.epsilon: 0
