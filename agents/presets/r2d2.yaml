# Kapturowski et al. (2019), Recurrent experience replay in distributed reinforcement learning,
# section 2.3 and its table of hyperparameters. The budget is the one that NGU's paper gives it.
frames: 35B
envs: 256
atari: {action_repeat: 4, max_frames: 108k, full_actions: true}
network: {stack: 4, torso: nature, hidden: 512, lstm: 512, head: dueling}
replay:
  capacity_steps: 4M
  start_frames: 1M # NGU's 6,250 sequences
  trace_steps: 80
  burn_in_steps: 40
  sampler: proportional
  alpha: 0.9
  beta_start: 0.6
  beta_final: 0.6
  actor_priorities: true
# 64 x 80 steps are replayed for every 6,400 played: the paper's replay ratio of 0.8.
learner: {batch: 64, every_steps: 6400, loss: squared, reduction: mean}
target:
  period_frames: 64M # 2,500 updates
  discount: 0.997
  n_steps: 5
  double: true
  rescale: true
optimiser: {rule: adam, learning_rate: 1e-4, epsilon: 1e-3, clip_norm: 40}
epsilon: {rule: ladder, ladder_base: 0.4, ladder_exponent: 7}
evaluation: {every_frames: 100M, epsilon: 0.001}
