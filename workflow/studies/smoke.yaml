# Every rule and every agent, on real ALE, in a few minutes. Its scores are noise.
study: smoke
extends: small
games: [pong]
agents:
  - {name: dqn, seeds: 2}
  - {name: double, seeds: 2}
  - dqn-2013
  - double-tuned
  - per
  - per-rank
  - dueling
  - dueling-per
  - dqn-adam
  - dqn-fast
  - c51
  - qr-dqn
  - iqn
  - noisy
  - rainbow
  - m-dqn
  - der
  - drq-eps
  - pqn
  - r2d2
  - r2d2-retrace
  - r2d2-bandit
  - ngu
  - ngu-burn-in
  - ngu-separate
  - ngu-bandit
  - ngu-separate-bandit
  - agent57
  - agent57-burn-in
  - {name: steps, extends: double, target.n_steps: [1, 3]}
seeds: 1
frames: 2400
envs: 2
replay: {capacity_steps: 1000, start_frames: 1600}
evaluation: {every_frames: 1200, episodes: 2, max_frames: 600}
families:
  dqn: {target.period_frames: 400, epsilon.decay_frames: 400, learner.every_steps: 8}
  dqn-2013: {target.period_frames: 0}
  iqn: {network.quantiles: 4}
  drq-eps: {target.period_frames: 0}
  pqn: {learner: {every_steps: 64, batch: 16, epochs: 1}, epsilon.decay_frames: 400}
  r2d2:
    network: {hidden: 64, lstm: 64}
    replay: {trace_steps: 8, burn_in_steps: 4}
    learner: {batch: 4, every_steps: 16}
    target.period_frames: 400
  r2d2-bandit: {arms.count: 2}
  ngu: {arms.count: 2, replay.burn_in_steps: 0}
  ngu-burn-in: {replay: {trace_steps: 4, burn_in_steps: 4, stride_steps: 4}}
  agent57: {replay.trace_steps: 16}
  agent57-burn-in: {replay: {trace_steps: 8, burn_in_steps: 8, stride_steps: 8}}
figures:
  overestimation_actions:
  overestimation_polynomials:
  reproduction:
  mastery:
  precision:
  recurrent_atari:
  cliffwalk: {max_states: 4, seeds: 2}
  corridor: {updates: 100, seeds: 2}
  beta_gridworld: {games: random_coin_5, arms.beta: [0.3, 3], envs: 8}
  bptt_window: {games: memory_4, replay.trace_steps: [20, 40]}
