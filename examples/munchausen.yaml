study: munchausen
extends: small
games: [catch]
agents:
  - dqn-adam
  - {name: munchausen, extends: dqn-adam, learner.loss: "examples.munchausen:compute_loss"}
seeds: 2
frames: 24k
evaluation.every_frames: 3k
