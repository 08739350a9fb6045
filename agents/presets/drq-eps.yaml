# DrQ (Kostrikov, Yarats and Fergus, 2021) with the epsilons of Agarwal et al. (2021), Deep
# reinforcement learning at the edge of the statistical precipice, as Dopamine implements it.
extends: double
frames: 400k
network: {torso: nature_padded, head: dueling_shared, initialisation: xavier}
replay: {capacity_steps: 100k, start_frames: 6400, augmentation: drq}
target: {n_steps: 10, period_frames: 0} # a copy after every update is the online network
learner: {every_steps: 1, reduction: mean}
optimiser: {rule: adam, learning_rate: 1e-4, epsilon: 1.5e-4}
epsilon: {final: 0.01, decay_frames: 20k}
evaluation: {every_frames: 400k, episodes: 100, epsilon: 0.001}
