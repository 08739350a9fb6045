"""Time `qladder status`, `qladder plan` and a Snakemake dry run on a study of 25,080 runs.

python benchmarks/large_study.py [--seeds N] [--finished] [COMMAND...]
"""

import argparse
import contextlib
import json
import math
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from qladder.workflow.store.paths import RUNS_DIRECTORY
from qladder.workflow.study import Study

GAME_COUNT, MIN_RUN_COUNT = 57, 25_000
STUDY_PATH = Path("large.json")
COMMANDS = {
    "status": ["status"],
    "plan": ["plan", "--seconds=1"],
    "plan-cluster": ["plan", "--cluster"],
    "dry-run": ["run", "--dry-run", "--cores=2"],
}


def write_study(seed_count: int) -> None:
    """Write a random search on all 57 games, with enough samples for `MIN_RUN_COUNT` runs."""
    entry = {
        "name": "search",
        "extends": "double",
        "samples": math.ceil(MIN_RUN_COUNT / (GAME_COUNT * seed_count)),
        "optimiser.learning_rate": {"log_uniform": [1e-5, 1e-3]},
    }
    study = {"games": "atari57", "agents": [entry], "seeds": seed_count, "frames": "1M"}
    STUDY_PATH.write_text(json.dumps(study))


def run_qladder(*arguments: str) -> None:
    command = [sys.executable, "-m", "qladder", *arguments]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    # After printing its totals, `plan` exits with an error if this host's disk is too small.
    if process.returncode and "For the study" not in process.stdout:
        sys.exit(process.stderr[-2000:])


def warm_bytecode_cache(command_names: list[str]) -> None:
    """Compile the imported modules first, as an installation or any earlier command would have."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ.setdefault("PYTHONPYCACHEPREFIX", str(Path("bytecode").resolve()))
    for name in command_names:
        run_qladder(*COMMANDS[name], "--config", "study=quick", "agents=dqn")


def link_finished_runs(study: Study) -> None:
    """Give every run the files of one short run. The timed commands read no result's content."""
    run_qladder("train", "dqn", "catch", "--study=small", "--frames=2400", "--out=template")
    Path("template/done").touch()
    paths = [path for path in Path("template").glob("[!.]*") if path.is_file()]
    for run_id in study.runs:
        (RUNS_DIRECTORY / run_id).mkdir(parents=True)
        for path in paths:
            os.link(path, RUNS_DIRECTORY / run_id / path.name)


def get_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="*", choices=list(COMMANDS), help="default: all")
    parser.add_argument("--seeds", type=int, default=5, help="seeds of each point (default: 5)")
    parser.add_argument("--finished", action="store_true", help="every run has finished")
    args = parser.parse_args()
    command_names = args.commands or list(COMMANDS)
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        warm_bytecode_cache(command_names)
        write_study(args.seeds)
        study = Study.load([STUDY_PATH])
        print(f"{len(study.runs):,} runs", flush=True)
        if args.finished:
            link_finished_runs(study)
        for name in command_names:
            start_time, start_cpu_seconds = time.perf_counter(), get_child_cpu_seconds()
            run_qladder(*COMMANDS[name], "--configfile", str(STUDY_PATH))
            seconds = time.perf_counter() - start_time
            cpu_seconds = get_child_cpu_seconds() - start_cpu_seconds
            print(f"{name:12} {seconds:5.1f} s ({cpu_seconds:.1f} s of CPU)", flush=True)


if __name__ == "__main__":
    main()
