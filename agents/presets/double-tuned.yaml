# van Hasselt, Guez and Silver (2016), the tuned variant of "Robustness to human starts".
extends: double
network.shared_bias: true
target.period_frames: 120k
epsilon.final: 0.01
evaluation.epsilon: 0.001
