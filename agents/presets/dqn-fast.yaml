# No paper's agent: our recipe for the best score a minute on one core. It was tuned on Pong alone.
extends: dqn-adam
frames: 1.5M
envs: 16
network: {motion_gain: 5, torso: compact, hidden: 256, head: dueling_shared, initialisation: he}
replay: {capacity_steps: 100k, start_frames: 20k}
target.n_steps: 5
learner.every_steps: 8
optimiser: {learning_rate: 1e-3, epsilon: 1.5e-4, schedule: linear}
epsilon.decay_frames: 100k
evaluation: {every_frames: 500k, episodes: 10, epsilon: 0.001}
