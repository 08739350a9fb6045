# Wang et al. (2016), Dueling network architectures, section 4.2: "Prior. Duel Clip".
extends: dueling
replay: {sampler: rank, alpha: 0.7, beta_start: 0.5, beta_final: 1}
