# No paper's agent: DQN as Stable-Baselines3 and CleanRL configure it, for comparing with them.
extends: dqn
frames: 40M
target.period_frames: 4k
learner.reduction: mean
optimiser: {rule: adam, learning_rate: 1e-4, epsilon: 1e-8}
epsilon.final: 0.01
