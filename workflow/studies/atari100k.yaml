# The Atari 100k benchmark: 100,000 agent steps on 26 games, without sticky actions. The final
# policy is scored once, on 100 episodes with no-op starts (Agarwal et al. 2021).
study: atari100k
games: atari100k
agents: [der, drq-eps]
seeds: 5 # as in van Hasselt et al. 2019, Table 1
frames: 400k
protocol: noop30
evaluation: {every_frames: 400k, episodes: 100, max_frames: 108k}
figures: [overestimation_actions, overestimation_polynomials]
