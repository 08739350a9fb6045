# `dqn-fast` on seeds and games that its tuning never used. Its tables are in results/fast.
study: fast
games: [bank_heist, crazy_climber, hero, ms_pacman, seaquest] # every fifth of Atari 100k
agents: [dqn-fast]
seeds: [11] # the pilots ran on Pong, with seeds 1, 2, 100 and 101
frames: 400k # that benchmark's budget
evaluation.episodes: 10
figures:
  mastery: {agents: [dqn-fast], games: pong, seeds: [11, 12, 13, 14, 15], frames: 1.5M}
