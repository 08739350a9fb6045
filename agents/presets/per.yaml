# Schaul et al. (2016), Prioritized experience replay, section 4: the proportional variant.
extends: double-tuned
replay: {sampler: proportional, alpha: 0.6, beta_start: 0.4, beta_final: 1}
optimiser.learning_rate: 6.25e-5
