"""Measures the bytes of new tiles in each game's frames under random play, for the memory plan.

python -m benchmarks.frame_bytes > agents/replay/frame_bytes.csv
"""

from functools import partial

import numpy as np

from qladder.agents.envs.atari import AtariEnv
from qladder.agents.envs.games import ATARI57
from qladder.agents.envs.vector import VectorEnv
from qladder.agents.replay.frames import FrameStore
from qladder.agents.replay.tiles import TILE_BYTES

STEP_COUNT = 8000


def measure_frame_bytes(game: str) -> int:
    envs, rng = VectorEnv(partial(AtariEnv, game), [0]), np.random.default_rng(0)
    store = FrameStore(envs.spaces, 1, STEP_COUNT)
    for _ in range(STEP_COUNT):
        store.append(envs.observations)
        envs.send(rng.integers(envs.spaces.actions, size=1))
        envs.receive()
    return sum(store.pool.sizes) * TILE_BYTES // STEP_COUNT


if __name__ == "__main__":
    print("game,tile_bytes")
    for game in ATARI57:
        print(game, measure_frame_bytes(game), sep=",")
