"""`make bench`. Trainers are interleaved, and a ratio is the median over the rounds."""

import argparse
import os
import statistics
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import psutil

from benchmarks import floor, host, interfaces
from benchmarks.contenders import START_STEPS, PeerTrainer, QladderTrainer, copy_buffer, fill_buffer
from benchmarks.interfaces import Row
from qladder.agents.replay.memory import estimate_replay_bytes
from qladder.agents.training import checkpoint
from qladder.agents.training.hardware import Hardware, get_usable_core_count
from qladder.agents.training.run import Options

GAMES = ("pong", "seaquest", "zaxxon")
FULL_GAME, MILLION = "ms_pacman", 10**6
TRAINING_PHASES = ("emulator", "acting", "sampling", "learning")
FEED_FORWARD_PRESETS = (
    *("dqn", "c51", "qr-dqn", "iqn", "noisy", "rainbow", "m-dqn", "der", "drq-eps", "pqn"),
    "dqn-fast",
)
WARM_UP_STEPS = START_STEPS + 40
Times = dict[str, list[float]]


def print_table(title: str, rows: Iterable[Row]) -> None:
    print(f"\n### {title}\n")
    for number, row in enumerate(rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
        if number == 0:
            print("|---" * len(row) + "|")


def measure_interleaved(
    contenders: Mapping[str, QladderTrainer | PeerTrainer], steps: int, round_count: int
) -> Times:
    times: Times = {name: [] for name in contenders}
    for contender in contenders.values():
        contender.measure_seconds(WARM_UP_STEPS)
    for _ in range(round_count):
        for name, contender in contenders.items():
            times[name].append(contender.measure_seconds(steps) / steps)
    return times


def compute_speed_ratio(times: Times, name: str, baseline: str) -> float:
    return statistics.median(b / a for a, b in zip(times[name], times[baseline], strict=True))


def format_frame_rate(times: Times, name: str) -> str:
    return f"{4 / statistics.median(times[name]):,.0f}"


def set_affinity(count: int, cores: list[int], *others: int) -> None:
    for process in (psutil.Process(), *map(psutil.Process, others)):
        for thread in process.threads():
            os.sched_setaffinity(thread.id, cores[:count])


def format_phase_shares(trainer: QladderTrainer) -> list[str]:
    seconds = trainer.loop.stopwatch.seconds
    return [f"{seconds[phase] / sum(seconds.values()):.0%}" for phase in TRAINING_PHASES]


def compare_with_peer(preset: str, counts: list[int]) -> Iterator[Row]:
    yield "Game", "Cores", "Precision", "Its frames/s", "Ours", "Ratio", *TRAINING_PHASES
    cores = sorted(os.sched_getaffinity(0))
    precisions = dict.fromkeys([Hardware.find("cpu", "auto").describe()["precision"], "float32"])
    for game in GAMES:
        peer = PeerTrainer(preset, game)
        for count in counts:
            peer.threads = count
            trainers = {p: QladderTrainer(preset, game, count, precision=p) for p in precisions}
            peer.measure_seconds(4)  # waits for it to start
            set_affinity(count, cores, peer.process.pid or 0)
            times = measure_interleaved({"peer": peer, **trainers}, 160, 5)
            for name, trainer in trainers.items():
                rates = (format_frame_rate(times, contender) for contender in ("peer", name))
                ratio = f"{compute_speed_ratio(times, name, 'peer'):.2f}x"
                yield game, count, name, *rates, ratio, *format_phase_shares(trainer)
        peer.process.kill()
    set_affinity(len(cores), cores)


def measure_presets() -> Iterator[Row]:
    """Unreduced, on one core. Each is timed for whole periods of its updates."""
    yield "Preset", "Frames/s", *TRAINING_PHASES
    for preset in FEED_FORWARD_PRESETS:
        trainer = QladderTrainer(preset, "seaquest")
        config = trainer.loop.config
        step_count = max(config.learner.every_steps, 10 * config.envs, 80)
        trainer.measure_seconds(max(WARM_UP_STEPS + 4 * config.envs, step_count))
        frame_rate = 4 * step_count / trainer.measure_seconds(step_count)
        yield preset, f"{frame_rate:,.0f}", *format_phase_shares(trainer)


def measure_full_replay(counts: list[int]) -> None:
    process = psutil.Process()
    full, tenth = (QladderTrainer("dqn-adam", FULL_GAME) for _ in range(2))
    fill_buffer(tenth.buffer, FULL_GAME, MILLION // 10)
    before = process.memory_info().rss
    fill_buffer(full.buffer, FULL_GAME, MILLION)
    print_table(
        "A full replay of a million steps",
        measure_checkpoint(full, process.memory_info().rss - before),
    )

    contenders = {
        "dqn-adam": full,
        "a tenth full": tenth,
        "almost empty": QladderTrainer("dqn-adam", FULL_GAME),
    }
    for name in ("dqn", "double-tuned", "per", "per-rank"):
        contenders[name] = QladderTrainer(name, FULL_GAME)
        copy_buffer(full.buffer, contenders[name].buffer)
    pairs = [("dqn", "dqn-adam"), ("per", "double-tuned"), ("per-rank", "double-tuned")]
    pairs += [("dqn-adam", "a tenth full"), ("dqn-adam", "almost empty")]
    rows: list[Row] = [("With a full replay", "Against", "Cores", "Frames/s", "Ratio")]
    for count in counts:
        for contender in contenders.values():
            contender.hardware = contender.hardware._replace(threads=count)
        times = measure_interleaved(contenders, 80, 15)
        rows += [
            (a, b, count, format_frame_rate(times, a), f"{compute_speed_ratio(times, a, b):.0%}")
            for a, b in pairs
        ]
    print_table("Variants", rows)


def measure_checkpoint(trainer: QladderTrainer, growth_bytes: int) -> Iterator[Row]:
    process, done = psutil.Process(), threading.Event()
    steady = peak = process.memory_info().rss

    def track_peak_memory() -> None:
        nonlocal peak
        while not done.wait(0.005):
            peak = max(peak, process.memory_info().rss)

    threading.Thread(target=track_peak_memory).start()
    with tempfile.TemporaryDirectory(dir=".") as directory:
        start = time.perf_counter()
        trainer.loop.serialize_weights()
        checkpoint.save(trainer.loop.state_dict(), Path(directory, "checkpoint.zip"))
        seconds = time.perf_counter() - start
    done.set()
    yield "Measure", FULL_GAME
    yield "growth of the process", f"{growth_bytes / 1e9:.2f} GB"
    yield "planned", f"{estimate_replay_bytes(trainer.loop.config) / 1e9:.2f} GB"
    yield "checkpoint", f"{seconds:.2f} s, {seconds / Options.checkpoint_seconds:.2%} of the run"
    yield "peak memory while saving", f"{peak / steady:.2f}x"


def compare_with_floor(counts: list[int]) -> Iterator[Row]:
    yield "Update", "Cores", "GFLOP", "Seconds", "Floor", "Ratio", "Peak GB"
    for preset in ("dqn-adam", "r2d2", "ngu", "agent57"):
        for count in counts:
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:  # for its own peak memory
                d = pool.submit(
                    floor.measure_update, preset, Hardware.find("cpu", "auto", count)
                ).result()
            times = (
                f"{d.seconds:.3g}",
                f"{d.floor_seconds:.3g}",
                f"{d.seconds / d.floor_seconds:.2f}x",
            )
            yield preset, count, f"{d.gigaflop:,.1f}", *times, f"{d.peak_gb:.1f}"


def main() -> None:
    parts = ("peer", "quantile-peer", "presets", "replay", "floor", "host", "commands")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=parts, help=f"some of: {', '.join(parts)}")
    selected_parts = parser.parse_args().parts
    counts = [1, 2][: get_usable_core_count()]
    print(Hardware.find("cpu", "auto").describe())
    if "peer" in selected_parts:
        print_table("dqn-adam against Stable-Baselines3", compare_with_peer("dqn-adam", counts))
    if "quantile-peer" in selected_parts:
        print_table("qr-dqn against sb3-contrib", compare_with_peer("qr-dqn", [1]))
    if "presets" in selected_parts:
        print_table("The presets on Seaquest", measure_presets())
    if "replay" in selected_parts:
        measure_full_replay(counts)
    if "floor" in selected_parts:
        print_table("Distance to the floor", compare_with_floor(counts))
    if "host" in selected_parts:
        print_table("The host side, with a stub device", host.compare_with_emulator())
        print_table("The main process of the recurrent agents", host.compare_with_workers())
    if "commands" in selected_parts:
        print_table("Start-up", interfaces.measure_startup())
        print_table("Short runs, in seconds", interfaces.measure_training_commands())
        print_table("After training", interfaces.measure_reporting())


if __name__ == "__main__":
    main()
