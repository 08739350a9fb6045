# The replication at the scale of two cores. Its tables are in results/laptop, so it trains nothing
# unless `retrain` is set. docs/replication.md gives the pilots behind each choice.
study: laptop
extends: quick
games: [kung_fu_master, breakout]
agents: [dqn, double, per, dueling, dueling-per]
seeds: [1, 2, 3] # the pilots ran on seed 0
frames: 800k
evaluation: {every_frames: 160k, episodes: 10, epsilon: 0.05}
families:
  dqn:
    network: {torso: nips, hidden: 256} # twice as fast as Nature's
    target.n_steps: 1
figures:
  overestimation_actions:
  overestimation_polynomials: {points: 500}
  precision: {games: kung_fu_master}
  reproduction:
    games: [pong, breakout]
    agents:
      - dqn
      - name: dqn-matched # to nnabla-rl, where that departs from DeepMind's DQN
        extends: dqn
        network.initialisation: he
        optimiser.epsilon: 0.0025 # to RMSProp, the same as twice the gradient
    seeds: [1]
    frames: 3M
    evaluation: {every_frames: 500k, episodes: 30, envs: 10, epsilon: 0.05}
  mastery: &pong
    games: pong
    agents: [{name: double, frames: 2.5M}, dueling]
    seeds: [1]
    frames: 3.5M
    network: {torso: nature, hidden: 512}
    target.n_steps: 3
    optimiser.learning_rate: 2.5e-4
    replay.start_frames: 40k
    epsilon.decay_frames: 160k
    evaluation: {every_frames: 250k, episodes: 10, epsilon: 0.01}
  saliency: *pong
  recurrent_atari:
    games: kung_fu_master
    frames: 512k
    evaluation: {every_frames: 64k, episodes: 5, epsilon: 0.01}
  challenging_set: &small
    games: small_suite
    frames: 288k
    evaluation: {every_frames: 24k, episodes: 40, epsilon: 0}
  bandit_ablation:
    <<: *small
    agents: [ngu-separate, ngu-separate-bandit]
  best_arm: *small
  beta_gridworld:
    <<: *small
    games: random_coin
    arms.beta: [0.01, 0.1, 0.3, 1, 3]
    evaluation: {every_frames: 24k, episodes: 40, envs: 40, epsilon: 0}
  cliffwalk:
  corridor:
