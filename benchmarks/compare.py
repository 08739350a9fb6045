"""Times `qladder compare`, from its start to the finished report, on generated tidy CSV files.

python -m benchmarks.compare
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from qladder.agents.envs.games import ATARI57


class Case(NamedTuple):
    agent_count: int
    game_count: int
    seed_count: int
    evaluation_count: int
    episode_count: int


CASES = {
    "episodes": Case(2, 5, 5, 200, 100),
    "grid": Case(30, 57, 5, 10, 1),
    "long-curves": Case(1, 5, 5, 40_000, 1),
    "grid-of-curves": Case(18, 57, 5, 200, 1),
}


def write_scores(case: Case, path: Path) -> int:
    """Returns the number of rows."""
    frames = np.arange(1, case.evaluation_count + 1) * (200_000_000 // case.evaluation_count)
    levels: list = [
        [f"agent-{index}" for index in range(case.agent_count)],
        ATARI57[: case.game_count],
        range(case.seed_count),
        frames.repeat(case.episode_count),
    ]
    index = pd.MultiIndex.from_product(levels, names=["agent", "game", "seed", "frames"])
    scores = index.to_frame(index=False)
    noise = np.random.default_rng(0).lognormal(0, 0.3, len(scores))
    scores.assign(score=(scores["frames"] / 40_000 * noise).round(2)).to_csv(path, index=False)
    return len(scores)


def time_command(path: Path) -> tuple[float, float]:
    """Wall and CPU seconds. Bytecode is cached beside `path`, as pip caches it on installing."""
    environment = os.environ | {
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": str(path.parent / "bytecode"),
    }
    command = [sys.executable, "-m", "qladder", "compare", path, "--out", path.with_suffix("")]
    start_usage, start_time = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL, env=environment)
    seconds, usage = time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN)
    return seconds, usage.ru_utime + usage.ru_stime - start_usage.ru_utime - start_usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES, help="default: all")
    names = parser.parse_args().cases or CASES
    with tempfile.TemporaryDirectory() as directory:
        write_scores(Case(2, 1, 2, 1, 1), Path(directory, "warmup.csv"))
        time_command(Path(directory, "warmup.csv"))
        for name in names:
            path = Path(directory, f"{name}.csv")
            row_count = write_scores(CASES[name], path)
            seconds, cpu_seconds = time_command(path)
            print(f"{name}: {row_count:,} rows, {seconds:.1f} s, {cpu_seconds:.1f} CPU s")


if __name__ == "__main__":
    main()
