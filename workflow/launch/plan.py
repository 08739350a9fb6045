"""`qladder plan`: estimate a study's runtime, RAM and disk usage before it is launched."""

import shutil
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from qladder.agents.config import compute_digest
from qladder.agents.errors import UserError
from qladder.agents.presets import flatten_settings
from qladder.workflow.launch import probe, resources
from qladder.workflow.launch.executor import check_replays_fit
from qladder.workflow.launch.formatting import format_gigabytes, format_number, format_table
from qladder.workflow.launch.packing import Machine, describe_cluster_gpu, detect_machine
from qladder.workflow.store.layout import Layout
from qladder.workflow.store.paths import RUNS_DIRECTORY
from qladder.workflow.studies.spec import RunSpec
from qladder.workflow.study import Study

EPISODE_BYTES = 80  # a row of evaluations.csv
LOG_BYTES_PER_HOUR = 50_000
CHECKPOINT_WEIGHT_COPIES = 5  # online, target, best, and the optimiser's two moments


class RunCost(NamedTuple):
    spec: RunSpec
    core_count: int
    hours: float
    max_hours: float  # if every evaluation episode reaches evaluation.max_frames
    ram_bytes: float
    weights_bytes: int
    concurrency: int = 1  # how many such runs fit on the machine at once
    gpu_bytes: float = 0

    @property
    def output_bytes(self) -> float:
        """Disk usage of the finished run."""
        evaluation_bytes = probe.count_evaluation_episodes(self.spec.config) * EPISODE_BYTES
        kept_bytes = self.spec.keep_checkpoint * self._one_checkpoint_bytes
        log_bytes = self.hours * LOG_BYTES_PER_HOUR
        return 2 * self.weights_bytes + evaluation_bytes + log_bytes + kept_bytes

    @property
    def checkpoint_bytes(self) -> float:
        """Further disk usage in training. Two checkpoints coexist during an atomic replacement."""
        return (2 - self.spec.keep_checkpoint) * self._one_checkpoint_bytes

    @property
    def _one_checkpoint_bytes(self) -> float:
        buffer_bytes = resources.estimate_buffer_bytes(self.spec.config)
        return buffer_bytes + CHECKPOINT_WEIGHT_COPIES * self.weights_bytes


def group_equivalent_runs(specs: Sequence[RunSpec]) -> list[list[RunSpec]]:
    """Group runs that can share a measurement.

    They differ only in seed, frames, Atari game, or the non-zero value of a real-valued setting.
    """
    variants: dict[tuple, list[RunSpec]] = defaultdict(list)
    groups: dict[str, list[RunSpec]] = defaultdict(list)
    for spec in specs:  # a cheap key, so that only one config of each variant is serialised
        config = spec.config
        key = spec.preset, spec.changes_json, config.precision, config.protocol, config.evaluation
        variants[*key, config.is_atari or config.game, config.is_long_run].append(spec)
    for variant in variants.values():
        config = variant[0].config
        ignored_keys = {"seed", "frames", "game"} if config.is_atari else {"seed", "frames"}
        settings = flatten_settings(config.model_dump(exclude=ignored_keys))
        settings |= {key: bool(value) for key, value in settings.items() if type(value) is float}
        groups[compute_digest([settings, resources.get_core_count(config)])] += variant
    return list(groups.values())


def _estimate_gpu_bytes(spec: RunSpec, is_packed: bool) -> float:
    return 1e6 * resources.estimate_gpu_memory_mb(spec.config, is_packed)


def estimate_cluster_costs(packs: Sequence[Sequence[RunSpec]]) -> list[list[RunCost]]:
    """Return the costs of each job's runs, whose hours are those of the whole job."""
    weights_bytes: dict[str, int] = {}
    for group in group_equivalent_runs([spec for pack in packs for spec in pack]):
        byte_count = probe.measure_weights_bytes(group[0].config)
        weights_bytes |= {spec.name: byte_count for spec in group}

    def estimate_costs(pack: Sequence[RunSpec]) -> Iterator[RunCost]:
        hours = resources.estimate_job_hours([spec.config for spec in pack])
        is_packed = len(pack) > 1
        for spec in pack:
            ram_mb = resources.estimate_memory_mb(spec.config, has_gpu=True, is_packed=is_packed)
            yield RunCost(
                spec,
                resources.get_core_count(spec.config),
                hours,
                hours,
                1e6 * (ram_mb if is_packed else ram_mb + resources.SNAKEMAKE_MEMORY_MB),
                weights_bytes[spec.name],
                len(pack),
                _estimate_gpu_bytes(spec, is_packed),
            )

    return [list(estimate_costs(pack)) for pack in packs]


def measure_costs(specs: Sequence[RunSpec], machine: Machine, seconds: float) -> Iterator[RunCost]:
    groups = group_equivalent_runs(specs)
    for number, group in enumerate(groups, 1):
        config = group[0].config
        thread_count = machine.get_request(config).core_count
        label = f"Timing {number} of {len(groups)}: {group[0].agent} on {config.game}"
        print(label, end=" ", file=sys.stderr, flush=True)
        try:
            measurement = probe.measure_run(config, thread_count, seconds)
        except UserError:
            print(file=sys.stderr)
            raise
        print(f"({measurement.device})", file=sys.stderr)
        is_packed = machine.uses_server(config)
        for spec in group:
            ram_bytes = measurement.fixed_bytes + resources.estimate_buffer_bytes(spec.config)
            if is_packed:  # the measurement includes CUDA's libraries, which only the server loads
                ram_bytes = min(ram_bytes, 1e6 * machine.get_request(spec.config).memory_mb)
            yield RunCost(
                spec,
                thread_count,
                measurement.estimate_seconds(spec.config) / 3600,
                measurement.estimate_seconds(spec.config, worst_case=True) / 3600,
                ram_bytes,
                measurement.weights_bytes,
                machine.get_max_concurrency(spec.config),
                _estimate_gpu_bytes(spec, is_packed) if machine.gpu_count else 0,
            )


def format_run_costs(costs: Sequence[RunCost], concurrency_heading: str) -> str:
    """Format one row per agent and frame budget, with the maximum over its runs."""
    groups = defaultdict(list)
    for cost in costs:
        groups[cost.spec.agent, cost.spec.config.frames].append(cost)
    rows = [(
        "agent", "frames", "runs", "cores", "hours", "RAM GB", "disk GB", "kept GB",
        "GPU GB", concurrency_heading,
    )]  # fmt: skip
    for (agent, frames), group in sorted(groups.items()):
        rows.append((
            agent,
            f"{frames:,}",
            f"{len(group):,}",
            str(max(cost.core_count for cost in group)),
            format_number(max(cost.hours for cost in group)),
            format_gigabytes(max(cost.ram_bytes for cost in group)),
            format_gigabytes(max(cost.output_bytes + cost.checkpoint_bytes for cost in group)),
            format_gigabytes(max(cost.output_bytes for cost in group)),
            format_gigabytes(max(cost.gpu_bytes for cost in group)),
            str(max(cost.concurrency for cost in group)),
        ))  # fmt: skip
    column_count = None if costs[0].gpu_bytes else -2
    table = format_table([row[:column_count] for row in rows], text_column_count=1)
    return f"For one run:\n{table}"


def format_cluster_totals(jobs: Sequence[Sequence[RunCost]], machine: Machine) -> str:
    costs = [cost for job in jobs for cost in job]
    gpu_hours = sum(job[0].hours for job in jobs)
    core_hours = sum(cost.hours * cost.core_count for cost in costs)
    output_bytes = sum(cost.output_bytes for cost in costs)
    checkpoint_bytes = sum(cost.hours * cost.checkpoint_bytes for cost in costs) / gpu_hours
    lines = [
        f"For the study: {len(jobs):,} jobs, {format_number(gpu_hours)} GPU-hours and "
        f"{format_number(core_hours)} core-hours. It keeps {format_gigabytes(output_bytes)} GB, "
        f"and a job in progress takes {format_gigabytes(checkpoint_bytes)} GB more on average."
    ]
    if packs := [job for job in jobs if len(job) > 1]:
        lines.append(
            f"{sum(map(len, packs)):,} runs share {len(packs):,} of the jobs, which take "
            f"{format_number(sum(pack[0].hours for pack in packs))} GPU-hours. Each fits "
            f"cores_per_gpu={machine.core_count}, "
            f"memory_gb={(machine.memory_mb + resources.SNAKEMAKE_MEMORY_MB) / 1000:g} and "
            f"gpu_memory_gb={machine.gpu_memory_mb / 1000:g}."
        )
    lines.append(
        f"Hours are not measured. They assume {resources.SERIAL_FRAME_RATE:,} frames a second "
        f"on a GPU, or {resources.PARALLEL_FRAME_RATE:,} with "
        f"{resources.MIN_PARALLEL_ENV_COUNT} environments or more, and at most "
        f"{resources.PACK_FRAME_RATE:,} in total for a pack."
    )
    return "\n".join(lines)


def warn_if_gpu_is_too_small(costs: Sequence[RunCost], machine: Machine) -> None:
    """Not an error, because GPU memory is estimated and not measured."""
    largest = max(costs, key=lambda cost: cost.gpu_bytes)
    if largest.gpu_bytes > 1e6 * machine.gpu_memory_mb:
        print(
            f"{largest.spec} needs about {format_gigabytes(largest.gpu_bytes)} GB of GPU memory, "
            f"but a GPU has {format_gigabytes(1e6 * machine.gpu_memory_mb)} GB. "
            "Lower replay.capacity_steps or learner.batch.",
            file=sys.stderr,
        )


type CostMetric = Callable[[RunCost], float]


class Host(NamedTuple):
    machine: Machine
    free_disk_bytes: float

    @property
    def ram_bytes(self) -> float:
        return 1e6 * self.machine.memory_mb

    def estimate_wall_hours(self, costs: Sequence[RunCost], get_hours: CostMetric) -> float:
        total_hours = sum(get_hours(cost) / cost.concurrency for cost in costs)
        return max(total_hours, *map(get_hours, costs))

    def estimate_peak_bytes(self, costs: Sequence[RunCost], get_bytes: CostMetric) -> float:
        """Fill the host with the runs that use the most bytes per fraction of its capacity."""
        total_bytes = utilization = 0.0
        for cost in sorted(costs, key=lambda c: -get_bytes(c) * c.concurrency):
            utilization += 1 / cost.concurrency
            if utilization > 1.001:
                break
            total_bytes += get_bytes(cost)
        return max(total_bytes, *map(get_bytes, costs))

    def estimate_disk_bytes(self, costs: Sequence[RunCost]) -> float:
        checkpoint_bytes = self.estimate_peak_bytes(costs, lambda cost: cost.checkpoint_bytes)
        return checkpoint_bytes + sum(cost.output_bytes for cost in costs)

    def format_totals(self, costs: Sequence[RunCost]) -> str:
        hours = self.estimate_wall_hours(costs, lambda cost: cost.hours)
        max_hours = self.estimate_wall_hours(costs, lambda cost: cost.max_hours)
        ram_bytes = self.estimate_peak_bytes(costs, lambda cost: cost.ram_bytes)
        machine = self.machine
        ram_bytes += 1e6 * (machine.memory_mb - machine.capacity.memory_mb)  # the device servers
        return (
            f"For the study, on {machine.core_count} core{'s' * (machine.core_count > 1)}: "
            f"{format_number(hours)} hours, "
            f"{format_gigabytes(ram_bytes)} of {format_gigabytes(self.ram_bytes)} GB of RAM, "
            f"{format_gigabytes(self.estimate_disk_bytes(costs))} of "
            f"{format_gigabytes(self.free_disk_bytes)} GB of free disk.\n"
            "Evaluation is timed on untrained agents. If every episode lasted "
            f"evaluation.max_frames, the study would take {format_number(max_hours)} hours."
        )

    def format_gpu_totals(self, costs: Sequence[RunCost]) -> str:
        machine = self.machine
        gpu_bytes = self.estimate_peak_bytes(costs, lambda cost: cost.gpu_bytes)
        total_bytes = 1e6 * machine.gpu_count * machine.gpu_memory_mb
        return (
            f"On {machine.gpu_count} GPU{'s' * (machine.gpu_count > 1)}, up to "
            f"{min(len(costs), max(cost.concurrency for cost in costs))} runs at once take about "
            f"{format_gigabytes(gpu_bytes)} of {format_gigabytes(total_bytes)} GB of GPU memory. "
            "The hours assume that they do not slow each other."
        )

    def check_capacity(self, costs: Sequence[RunCost]) -> None:
        """Raise `UserError` if a run exceeds the RAM limit, or the study the free disk space."""
        largest = max(costs, key=lambda cost: cost.ram_bytes)
        if largest.ram_bytes > self.ram_bytes:
            buffer_bytes = resources.estimate_buffer_bytes(largest.spec.config)
            is_mostly_replay = buffer_bytes > largest.ram_bytes / 2
            raise UserError(
                f"{largest.spec} needs {format_gigabytes(largest.ram_bytes)} GB of RAM, "
                f"but the limit is {format_gigabytes(self.ram_bytes)} GB. "
                f"Lower {'replay.capacity_steps' if is_mostly_replay else 'learner.batch or envs'}."
            )
        if (disk_bytes := self.estimate_disk_bytes(costs)) > self.free_disk_bytes:
            is_mostly_output = sum(cost.output_bytes for cost in costs) > disk_bytes / 2
            raise UserError(
                f"The study needs {format_gigabytes(disk_bytes)} GB of disk, "
                f"but {format_gigabytes(self.free_disk_bytes)} GB are free. "
                f"Lower {'seeds' if is_mostly_output else 'replay.capacity_steps'}."
            )


def detect_host(study: Study) -> Host:
    from snakemake.utils import available_cpu_count

    directory = next(path for path in (RUNS_DIRECTORY, *RUNS_DIRECTORY.parents) if path.exists())
    return Host(detect_machine(study, available_cpu_count()), shutil.disk_usage(directory).free)


def print_plan(study: Study, seconds: float, is_cluster: bool) -> None:
    layout = Layout(study)
    layout.print_rescore_notice()
    check_replays_fit(layout, is_cluster)
    specs = [study.runs[run_id] for run_id in reversed(layout.missing_run_ids)]
    run_count, done_count = len(study.runs), len(study.runs) - len(specs)
    print(
        f"{study.name}: {run_count:,} runs, {done_count:,} done, {len(specs):,} to go", flush=True
    )
    if not specs:
        return
    if is_cluster:
        machine = describe_cluster_gpu(study)
        jobs = estimate_cluster_costs(machine.group_into_packs(specs))
        costs = [cost for job in jobs for cost in job]
        print(format_run_costs(costs, "in a job"), format_cluster_totals(jobs, machine), sep="\n\n")
        warn_if_gpu_is_too_small(costs, machine)
    else:
        host = detect_host(study)
        costs = list(measure_costs(specs, host.machine, seconds))
        print(format_run_costs(costs, "at once"), host.format_totals(costs), sep="\n\n")
        if host.machine.gpu_count:
            print(host.format_gpu_totals(costs))
            warn_if_gpu_is_too_small(costs, host.machine)
        host.check_capacity(costs)
