"""The packing rule: which runs fit at once, for Snakemake, `train-many`, SLURM and `plan`."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import psutil

from qladder.agents.config import Config
from qladder.agents.gpus import list_visible_gpus, read_gpu_memory_mb
from qladder.workflow.launch import resources
from qladder.workflow.studies.spec import RunSpec
from qladder.workflow.study import Study

MAX_RUNS_PER_SERVER = 32  # the number of CUDA streams in torch's pool
UNPACKED_RUNS_PER_GPU = 3
USABLE_MEMORY_FRACTION = 0.9
# The assumed share of a cluster's node for one GPU.
DEFAULT_CORES_PER_GPU, DEFAULT_MEMORY_GB_PER_GPU, DEFAULT_GPU_MEMORY_GB = 16, 64, 40


class Resources(NamedTuple):
    """A run's request, or a machine's capacity."""

    core_count: int
    memory_mb: int
    gpu_memory_mb: int
    slot_count: int


def fits_capacity(requests: Sequence[Resources], capacity: Resources) -> bool:
    """A single run always fits, because the memory requests are only estimates."""
    totals = map(sum, zip(*requests, strict=True))
    return len(requests) <= 1 or all(
        total <= limit for total, limit in zip(totals, capacity, strict=True)
    )


@dataclass(frozen=True)
class Machine:
    core_count: int
    memory_mb: int
    gpu_count: int = 0
    gpu_memory_mb: int = 0  # of one GPU
    has_server: bool = False
    slot_limit: int | None = None  # the user's limit on concurrent runs, over all GPUs

    @cached_property
    def memory_mb_per_gpu(self) -> int:
        """The memory that runs may reserve on one GPU."""
        context_mb = self.has_server * resources.CUDA_CONTEXT_GPU_MB
        return max(1, int(USABLE_MEMORY_FRACTION * self.gpu_memory_mb) - context_mb)

    @cached_property
    def capacity(self) -> Resources:
        server_mb = self.has_server * self.gpu_count * resources.SERVER_MEMORY_MB
        slots_per_gpu = MAX_RUNS_PER_SERVER if self.has_server else UNPACKED_RUNS_PER_GPU
        slot_count = self.slot_limit or slots_per_gpu * self.gpu_count
        if self.has_server:
            slot_count = min(slot_count, MAX_RUNS_PER_SERVER * self.gpu_count)
        return Resources(
            self.core_count,
            max(1, self.memory_mb - server_mb),
            self.gpu_count * self.memory_mb_per_gpu,
            slot_count,
        )

    def uses_server(self, config: Config) -> bool:
        return self.has_server and resources.is_packable(config)

    def get_request(self, config: Config) -> Resources:
        core_count = min(resources.get_core_count(config), self.core_count)
        if not self.gpu_count:
            return Resources(core_count, resources.estimate_memory_mb(config, has_gpu=False), 0, 0)
        is_packed = self.uses_server(config)
        gpu_memory_mb = resources.estimate_gpu_memory_mb(config, is_packed)
        if not is_packed:
            # Its process takes turns with the others, and a user's network has an unknown size.
            run_count = math.ceil((self.slot_limit or 0) / self.gpu_count) or UNPACKED_RUNS_PER_GPU
            gpu_memory_mb = max(gpu_memory_mb, self.memory_mb_per_gpu // run_count)
        memory_mb = resources.estimate_memory_mb(config, has_gpu=True, is_packed=is_packed)
        return Resources(core_count, memory_mb, min(gpu_memory_mb, self.memory_mb_per_gpu), 1)

    def get_max_concurrency(self, config: Config) -> int:
        """Return how many runs of this config fit at once."""
        request, capacity = self.get_request(config), self.capacity
        counts = [
            capacity.core_count // request.core_count,
            capacity.memory_mb // request.memory_mb,
        ]
        if self.gpu_count:
            runs_per_gpu = self.memory_mb_per_gpu // request.gpu_memory_mb
            counts += [capacity.slot_count, self.gpu_count * runs_per_gpu]
        return max(1, min(counts))

    def group_into_packs(self, specs: Iterable[RunSpec]) -> list[list[RunSpec]]:
        """Partition `specs` into lists that fit at once. A run without the server is alone.

        Runs of similar duration share a pack, because it holds its cores until the last one ends.
        """
        packs: list[list[RunSpec]] = []
        requests: list[Resources] = []
        for spec in sorted(specs, key=self._get_sort_key):
            requests.append(self.get_request(spec.config))
            if packs and self.uses_server(spec.config) and fits_capacity(requests, self.capacity):
                packs[-1].append(spec)
            else:
                packs.append([spec])
                requests = requests[-1:]
        return sorted(packs, key=lambda pack: -resources.estimate_gpu_hours(pack[0].config))

    def _get_sort_key(self, spec: RunSpec) -> tuple[bool, float, str, str, int]:
        config = spec.config
        hours = resources.estimate_gpu_hours(config)
        return not self.uses_server(config), -hours, spec.agent, config.game, config.seed


def detect_machine(
    study: Study, core_count: int, uses_gpu: bool = True, slot_limit: int | None = None
) -> Machine:
    """Describe this host, with the study's limits."""
    limit_gb = study.get_option("memory_gb")
    total_mb = psutil.virtual_memory().total / 1e6
    memory_mb = int(limit_gb * 1000 if limit_gb else USABLE_MEMORY_FRACTION * total_mb)
    if not (gpu_count := len(list_visible_gpus()) if uses_gpu else 0):
        return Machine(core_count, memory_mb)
    gpu_memory_mb = int(1000 * (study.get_option("gpu_memory_gb") or 0)) or read_gpu_memory_mb()
    gpu_memory_mb = gpu_memory_mb or 1000 * DEFAULT_GPU_MEMORY_GB
    return Machine(core_count, memory_mb, gpu_count, gpu_memory_mb, _has_server(study), slot_limit)


def describe_cluster_gpu(study: Study) -> Machine:
    """Describe the largest allocation that a pack may request: one GPU with its cores and RAM."""
    return Machine(
        study.get_option("cores_per_gpu") or DEFAULT_CORES_PER_GPU,
        int(1000 * (study.get_option("memory_gb") or DEFAULT_MEMORY_GB_PER_GPU))
        - resources.SNAKEMAKE_MEMORY_MB,
        1,
        int(1000 * (study.get_option("gpu_memory_gb") or DEFAULT_GPU_MEMORY_GB)),
        _has_server(study),
    )


def _has_server(study: Study) -> bool:
    return study.get_option("packing") is not False and any(
        resources.is_packable(spec.config) for spec in study.runs.values()
    )
