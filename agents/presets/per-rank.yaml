# Schaul et al. (2016), Prioritized experience replay, section 4: the rank-based variant.
extends: per
replay: {sampler: rank, alpha: 0.7, beta_start: 0.5}
