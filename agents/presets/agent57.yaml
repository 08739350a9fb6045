# Badia et al. (2020), Agent57: outperforming the Atari human benchmark, appendix G.
extends: ngu-separate-bandit
frames: 90B
replay: {trace_steps: 160, start_frames: 2M} # 6,250 sequences
learner.every_steps: 12800 # the replay ratio stays 0.8
target.period_frames: 76.8M # 1,500 updates
epsilon.ladder_exponent: 8
