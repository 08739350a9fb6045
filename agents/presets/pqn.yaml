# Gallici et al. (2025), Simplifying deep temporal difference learning: PQN, as its authors'
# purejaxql configures it for Atari.
frames: 200M
envs: 128
atari: {action_repeat: 4, max_frames: 108k}
network: {stack: 4, torso: nature, hidden: 512, layer_norm: true, initialisation: he_normal}
replay: {buffer: rollout, capacity_steps: 4096, start_frames: 0}
target:
  returns: q_lambda
  q_lambda: 0.65
  period_frames: 0
  discount: 0.99
  clip_rewards: true
  life_loss_terminal: true
# A rollout is 32 steps of each environment. An epoch is 32 minibatches.
learner: {every_steps: 4096, epochs: 2, batch: 128, loss: squared, reduction: mean}
optimiser: {rule: "torch.optim:RAdam", learning_rate: 2.5e-4, epsilon: 1e-8, clip_norm: 10}
epsilon: {final: 0.001, decay_frames: 20M}
evaluation: {every_frames: 1M, epsilon: 0}
