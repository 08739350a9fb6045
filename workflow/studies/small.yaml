# Each agent's mechanism on the small tasks, about a minute a run. Other studies extend this one
# for its `small_tasks` settings, which are the same on every task.
study: small
games: [memory, maze, catch]
agents: [dqn, r2d2, ngu, agent57]
seeds: [1, 2, 3] # the settings were chosen on seed 0
frames: 288k
evaluation: {every_frames: 24k, episodes: 40, envs: 20}
figures: [overestimation_actions, overestimation_polynomials]
small_tasks:
  dqn:
    precision: float32
    envs: 16
    network: {torso: mlp, hidden: 64}
    replay: {capacity_steps: 40k, start_frames: 2k}
    learner.every_steps: 16
    optimiser.learning_rate: 1e-3
    target.period_frames: 800
    epsilon.decay_frames: 10k
    evaluation.epsilon: 0
  dqn-2013: {target.period_frames: 0}
  c51: {network: {value_min: -1, value_max: 20}} # the range of the tasks' returns
  qr-dqn: {network.quantiles: 16}
  drq-eps: {replay.augmentation: none, target.period_frames: 0} # these tasks have no screen
  pqn:
    precision: float32
    envs: 16
    network: {torso: mlp, hidden: 64}
    learner: {every_steps: 256, batch: 32}
    optimiser.learning_rate: 1e-3
    epsilon.decay_frames: 10k
  r2d2:
    precision: float32
    envs: 32
    network: {torso: mlp, hidden: 64, lstm: 64, stack: 1}
    replay: {capacity_steps: 40k, start_frames: 2k, trace_steps: 20, burn_in_steps: 10}
    learner: {batch: 32, every_steps: 64}
    optimiser: {learning_rate: 2e-3, epsilon: 1e-5}
    target: {period_frames: 1600, discount: 0.97}
    arms.horizon_scale: 0.1 # episodes are short, so every horizon is a tenth of the papers'
    epsilon.ladder_exponent: 2
    evaluation.epsilon: 0
  r2d2-bandit: {arms.count: 8}
  ngu:
    replay.burn_in_steps: 0
    arms: {count: 8, beta: 0.01}
    novelty: {memory_steps: 200, kernel_epsilon: 0.01, learning_rate: 1e-3}
  ngu-burn-in: {replay: {trace_steps: 10, burn_in_steps: 10, stride_steps: 10}}
  agent57: {replay.trace_steps: 40}
  agent57-burn-in: {replay: {trace_steps: 20, burn_in_steps: 20, stride_steps: 20}}
