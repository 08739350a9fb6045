# Badia et al. (2020), Never give up, table 6. The `novelty` settings default to its values.
extends: r2d2-retrace
network.stack: 1
replay: {capacity_steps: 5M, burn_in_steps: 0, beta_start: 0, beta_final: 0}
target.period_frames: 38.4M # 1,500 updates
optimiser.epsilon: 1e-4
arms: {count: 32, beta: 0.3, discounts: ngu}
novelty.enabled: true
evaluation.epsilon: 0.01
