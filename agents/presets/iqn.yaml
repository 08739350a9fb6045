# Dabney, Ostrovski, Silver and Munos (2018), Implicit quantile networks for distributional
# reinforcement learning.
extends: qr-dqn
network: {distribution: implicit_quantile, quantiles: 64}
replay.start_frames: 80k
optimiser.clip_norm: 0
