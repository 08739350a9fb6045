"""Times the recurrent agents on the small tasks, against the same commands in another checkout.

git worktree add ../released 1cac340 && python -m benchmarks.small_tasks ../released
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from benchmarks.bench import print_table
from benchmarks.interfaces import Row


def measure_training_seconds(checkout: Path, agent: str, task: str, frames: str) -> float:
    """All phases of `qladder train` but the set-up, on one core."""
    with tempfile.TemporaryDirectory() as directory:
        options = "--study", "small", "--frames", frames, "--threads", "1", "--out", "run"
        subprocess.run(
            [sys.executable, "-m", "qladder", "train", agent, task, *options],
            cwd=directory,
            env=os.environ | {"PYTHONPATH": str(checkout.resolve())},
            capture_output=True,
            check=True,
        )
        seconds = json.loads(Path(directory, "run", "run.json").read_bytes())["seconds"]
    return sum(seconds.values()) - seconds["setup"]


def compare_checkouts(baseline: Path, frames: str) -> Iterator[Row]:
    checkouts = baseline, Path(__file__).parents[1]
    for checkout in checkouts:  # fills Numba's cache
        measure_training_seconds(checkout, "agent57", "maze", "3k")
    yield "Agent", "Task", "Baseline seconds", "Seconds", "Ratio"
    for agent, task in product(("r2d2", "agent57"), ("memory", "catch", "maze")):
        old, new = (measure_training_seconds(path, agent, task, frames) for path in checkouts)
        yield agent, task, f"{old:.1f}", f"{new:.1f}", f"{old / new:.2f}x"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", type=Path, help="the directory of the other checkout")
    parser.add_argument("--frames", default="24k", help="default: 24k")
    arguments = parser.parse_args()
    print_table("Small tasks", compare_checkouts(arguments.baseline, arguments.frames))


if __name__ == "__main__":
    main()
