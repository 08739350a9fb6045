# A first run: the small exact experiments, and two agents that visibly learn two real games.
# The agents keep their heads and targets, and are otherwise reduced alike.
study: quick
extends: small
games: [road_runner, kung_fu_master]
agents: # with the small network of `dqn-fast`, and half as many updates as the families below
  - name: dqn
    <<: &small_network
      network: {motion_gain: 5, torso: compact, hidden: 256}
      learner.every_steps: 16
      optimiser.learning_rate: 7e-4
  - {name: dueling, <<: *small_network}
seeds: [1] # the settings were chosen on seed 0
frames: 400k
evaluation: {every_frames: 50k, episodes: 4, epsilon: 0.01}
families:
  dqn:
    envs: 16
    network.initialisation: he
    replay: {capacity_steps: 100k, start_frames: 10k}
    learner: {every_steps: 8, reduction: mean}
    optimiser: {rule: adam, learning_rate: 3e-4, epsilon: 1.5e-4} # with 1e-8, most units die
    target: {n_steps: 10, period_frames: 4k}
    epsilon: {final: 0.01, decay_frames: 80k}
  dqn-2013: {target.period_frames: 0}
  drq-eps: {target.period_frames: 0}
  pqn: {envs: 16, learner: {every_steps: 512, batch: 64}, epsilon.decay_frames: 80k}
  r2d2:
    envs: 16
    network: {hidden: 256, lstm: 256, initialisation: he}
    replay: {capacity_steps: 100k, start_frames: 10k, trace_steps: 10, burn_in_steps: 4}
    learner: {batch: 8, every_steps: 32}
    optimiser: {learning_rate: 5e-4, epsilon: 1.5e-4}
    target: {period_frames: 8k, discount: 0.99}
  r2d2-bandit: {arms.count: 8}
  ngu: {arms.count: 8, replay.burn_in_steps: 0, novelty.memory_steps: 2000}
  ngu-burn-in: {replay: {trace_steps: 5, burn_in_steps: 5, stride_steps: 5}}
  agent57: {replay.trace_steps: 20}
  agent57-burn-in: {replay: {trace_steps: 10, burn_in_steps: 10, stride_steps: 10}}
figures:
  overestimation_actions:
  overestimation_polynomials:
  cliffwalk: {max_states: 13}
  corridor: {updates: 2000}
