# The papers' games, settings, seeds and budgets. This needs a cluster, and GPU-years.
study: paper
precision: float32
games: atari57
agents:
  - dqn-2013
  - dqn
  - double
  - double-tuned
  - per
  - per-rank
  - dueling
  - dueling-per
  - r2d2
  - r2d2-retrace
  - r2d2-bandit
  - ngu
  - {name: agent57, seeds: 6}
seeds: 3
figures:
  overestimation_actions:
  overestimation_polynomials:
  cliffwalk:
  corridor:
  overestimation_atari:
    games: [alien, space_invaders, time_pilot, zaxxon, wizard_of_wor, asterix]
    seeds: 6
  saliency: {games: enduro}
  # One budget for both sides of each comparison. It is Agent57's, whose runs are shared.
  challenging_set: {games: challenging, frames: 90B}
  bandit_ablation: {games: challenging, frames: 90B}
  bptt_window: {games: solaris, frames: 90B}
  best_arm: {games: [skiing, hero, gravitar, crazy_climber, beam_rider, jamesbond]}
  # The paper gives the room and the budget. The rest follows NGU's own grid-world, the disco maze.
  beta_gridworld:
    frames: 150M
    network: {torso: mlp, hidden: 128, lstm: 128}
    replay: {capacity_steps: 1M, start_frames: 100k, trace_steps: 50, stride_steps: 50}
    learner.every_steps: 4000
    target: {period_frames: 400k, retrace_lambda: 0.97, rescale: false}
    optimiser.learning_rate: 1e-3
    novelty: {memory_steps: 5000, kernel_epsilon: 0.01}
    evaluation: {every_frames: 5M, epsilon: 0}
