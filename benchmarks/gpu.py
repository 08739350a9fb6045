"""Throughput on a GPU machine, against Stable-Baselines3 and the bare emulator. Needs no Snakemake.

Each row starts its processes, warms them up, and counts the frames of all in one shared interval.
"""

import argparse
import multiprocessing
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from threading import Barrier

import numpy as np
import torch

from benchmarks.bench import WARM_UP_STEPS, print_table
from benchmarks.contenders import QladderTrainer, build_peer_model
from benchmarks.interfaces import Row
from qladder.agents.backends.device_client import DeviceClient
from qladder.agents.envs.atari import AtariEnv
from qladder.agents.errors import exit_on_user_error
from qladder.agents.training.hardware import Hardware, get_usable_core_count

# Returns a function that advances a workload, and returns the number of agent steps taken.
WorkloadBuilder = Callable[[], Callable[[], int]]
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["benchmarks.gpu", "stable_baselines3"])


def build_emulator_workload(game: str) -> Callable[[], int]:
    env, rng = AtariEnv(game), np.random.default_rng(0)
    env.reset(seed=0)

    def step() -> int:
        if env.step(int(rng.integers(len(env.actions))))[2]:
            env.reset()
        return 1

    return step


def build_peer_workload(device: str) -> Callable[[], int]:
    torch.set_num_threads(1)
    model = build_peer_model("dqn-adam", "pong", device)
    model.learn(WARM_UP_STEPS)

    def advance() -> int:
        model.learn(40, reset_num_timesteps=False)
        return 40

    return advance


def build_workload(
    preset: str, game: str, device: str, threads: int = 1, server_directory: Path | None = None
) -> Callable[[], int]:
    server = DeviceClient(server_directory, device) if server_directory else None
    trainer = QladderTrainer(preset, game, threads, device, server)
    config = trainer.loop.config
    # Long enough to complete the first windows and to capture the update.
    filling_steps = config.envs * (config.window_steps + 1)
    trainer.measure_seconds(WARM_UP_STEPS + filling_steps + 5 * config.learner.every_steps)
    step_count = max(40, config.learner.every_steps)

    def advance() -> int:
        trainer.measure_seconds(step_count)
        return step_count

    return advance


def _measure_process(build: WorkloadBuilder, barrier: Barrier, seconds: float) -> float:
    try:
        advance = build()
    except BaseException:
        barrier.abort()
        raise
    barrier.wait()
    start, step_count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        step_count += advance()
    for emulator_worker in multiprocessing.active_children():
        emulator_worker.kill()
    return 4 * step_count / elapsed


def measure_frame_rate(build: WorkloadBuilder, process_count: int, seconds: float) -> float:
    """Frames per second, summed over `process_count` concurrent processes."""
    with CONTEXT.Manager() as manager, ProcessPoolExecutor(process_count, CONTEXT) as pool:
        arguments = build, manager.Barrier(process_count), seconds
        futures = [pool.submit(_measure_process, *arguments) for _ in range(process_count)]
        return sum(future.result() for future in futures)


def iterate_rows(device: str, seconds: float, directory: Path) -> Iterator[Row]:
    core_count = get_usable_core_count()
    rates: dict[str, float] = {}

    def measure_row(name: str, build: WorkloadBuilder, count: int, baseline: str = "") -> Row:
        rates[name] = measure_frame_rate(build, count, seconds)
        ratio = f"{rates[name] / rates[baseline]:.2f}x {baseline}" if baseline else ""
        return name, count, f"{rates[name]:,.0f}", ratio

    yield "Workload", "Processes", "Frames/s", "Ratio"
    peer = partial(build_peer_workload, device)
    yield measure_row("SB3", peer, 1)
    yield measure_row("dqn-adam", partial(build_workload, "dqn-adam", "pong", device), 1, "SB3")
    for count in sorted({max(2, core_count // 4), max(2, core_count // 2), core_count}):
        yield measure_row("SB3 grid", peer, count)
        rates["best SB3 grid"] = max(rates["SB3 grid"], rates.get("best SB3 grid", 0))
    with DeviceClient(directory, device):  # keeps the server running between rows
        for preset in ("dqn-adam", "dueling-per", "rainbow"):
            build = partial(build_workload, preset, "pong", device, server_directory=directory)
            baseline = "best SB3 grid" if preset == "dqn-adam" else "dqn-adam grid"
            yield measure_row(f"{preset} grid", build, core_count, baseline)
    yield measure_row("emulator", partial(build_emulator_workload, "ms_pacman"), core_count)
    for preset, baseline in (("r2d2", "emulator"), ("agent57", "r2d2")):
        build = partial(build_workload, preset, "ms_pacman", device, core_count)
        yield measure_row(preset, build, 1, baseline)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=5, help="for each row (default: 5)")
    seconds = parser.parse_args().seconds
    with exit_on_user_error(), tempfile.TemporaryDirectory() as directory:
        title = Hardware.find("cuda", "auto").describe()["device"]
        print_table(title, iterate_rows("cuda", seconds, Path(directory)))


if __name__ == "__main__":
    main()
