"""Whole commands, as users run them."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from qladder.agents.training.stopwatch import PHASES

Row = tuple[object, ...]
FAMILIES = {"dqn": "pong", "der": "seaquest", "r2d2": "breakout", "agent57": "ms_pacman"}
SHORT = {"frames": "16k", "replay.start_frames": "8k", "evaluation.episodes": 2}
SHORT |= {"evaluation.max_frames": "2k"}


def time_python(*arguments: str, directory: str = ".", check: bool = True) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], cwd=directory, capture_output=True, check=check)
    return time.perf_counter() - start


time_command = partial(time_python, "-m", "qladder")


def measure_startup() -> Iterator[Row]:
    yield "Command", "Seconds"
    for arguments in (["--help"], ["train", "dqn", "pong", "--set", "envs=many"]):
        seconds = sorted(time_command(*arguments, check=False) for _ in range(5))[2]
        yield f"`qladder {' '.join(arguments)}`", f"{seconds:.2f}"


def measure_training_commands() -> Iterator[Row]:
    """Each family under `quick`'s reductions. What no phase accounts for is start-up and exit."""
    yield "Agent", "Game", "`qladder train`", *PHASES, "through Snakemake", "`qladder.train`"
    for agent, game in FAMILIES.items():
        with tempfile.TemporaryDirectory() as directory:
            study = {"extends": "quick", "agents": agent, "games": game, "seeds": 1} | SHORT
            Path(directory, "bench.yaml").write_text(json.dumps(study))
            options = ["--study", "bench.yaml", "--threads", "1", "--out", "run"]
            seconds = [time_command("train", agent, game, *options, directory=directory)]
            record = json.loads(Path(directory, "run/run.json").read_bytes())
            seconds += record["seconds"].values()
            marker = f"results/runs/{record['run']}/done"
            seconds.append(
                time_command(
                    "run", marker, "-c1", "--configfile", "bench.yaml", directory=directory
                )
            )
            call = f"train({agent!r}, {game!r}, study='bench.yaml', out='api', threads=1)"
            seconds.append(
                time_python("-c", f"import qladder; qladder.{call}", directory=directory)
            )
            yield agent, game, *(f"{value:.1f}" for value in seconds)


def measure_reporting() -> Iterator[Row]:
    """The steps of the workflow that follow training, on one core."""
    yield "Step", "Seconds"
    study = {"extends": "smoke", "agents": "dqn,double", "games": "pong,breakout", "seeds": 1}
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "bench.yaml").write_text(json.dumps(study))
        options = "-c1", "--configfile", "bench.yaml"
        time_command("run", "--until", "train", "toy", *options, directory=directory)
        yield (
            "aggregation",
            f"{time_command('run', '--until', 'derive', *options, directory=directory):.1f}",
        )
        seconds = time_command("run", *options, directory=directory)
        figures = len(list(Path(directory).glob("reports/bench/*.png")))
        yield f"{figures} figures and the page", f"{seconds:.1f}"
        yield "nothing to be done", f"{time_command('run', *options, directory=directory):.1f}"
        dry_run = time_command("run", "-n", "-c1", "--config", "study=paper", directory=directory)
        yield "dry run of `paper`", f"{dry_run:.1f}"
