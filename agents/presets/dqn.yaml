# Mnih et al. (2015), Human-level control through deep reinforcement learning, Extended Data
# Table 1. The table's "frames" are agent steps, so its figures are multiplied by 4 here.
frames: 200M
envs: 1
atari: {action_repeat: 4, max_frames: 108k}
network: {stack: 4, torso: nature, hidden: 512}
replay: {capacity_steps: 1M, start_frames: 200k}
target: {period_frames: 40k, discount: 0.99, clip_rewards: true, life_loss_terminal: true}
learner: {batch: 32, every_steps: 4, loss: huber, reduction: sum}
optimiser: {rule: rmsprop, learning_rate: 2.5e-4, epsilon: 0.01}
epsilon: {final: 0.1, decay_frames: 4M}
evaluation: {every_frames: 1M, epsilon: 0.05}
