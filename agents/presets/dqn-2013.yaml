# Mnih et al. (2013), Playing Atari with deep reinforcement learning, sections 4.1 and 5.
# It gives no RMSProp constants and no replay start, so Nature's stand in.
extends: dqn
frames: 40M
atari: {pixels: crop, space_invaders_repeat: 3}
network: {torso: nips, hidden: 256}
target: {period_frames: 0, life_loss_terminal: false} # 0: no target network
learner: {every_steps: 1, loss: squared}
