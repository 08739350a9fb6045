# Wang et al. (2016), Dueling network architectures, section 4.2: "Duel Clip".
extends: double-tuned
network: {head: dueling, shared_bias: false, torso_gradient_scale: 0.7071067811865476} # 1/sqrt(2)
optimiser: {learning_rate: 6.25e-5, clip_norm: 10}
