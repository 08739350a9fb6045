"""The resources that training jobs request, locally or on a cluster."""

import dataclasses
import json
import sys
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from qladder.agents.config import Config
from qladder.agents.errors import UserError
from qladder.agents.replay.memory import check_replay_fits, estimate_replay_bytes
from qladder.workflow.launch import gpu_slots, resources, slurm
from qladder.workflow.launch.packing import Machine, describe_cluster_gpu, detect_machine
from qladder.workflow.launch.packs import PACKS_DIRECTORY, Pack, is_marked_done
from qladder.workflow.launch.snakemake_adapter import WorkflowAdapter, install_slurm_executor
from qladder.workflow.store.layout import Layout
from qladder.workflow.store.paths import RUNS_DIRECTORY

DEFAULT_TIME_LIMIT_MINUTES = 240


def check_replays_fit(layout: Layout, is_cluster: bool) -> None:
    """On a cluster, check only against `memory_gb`: the login node's RAM is irrelevant."""
    limit_gb = layout.study.get_option("memory_gb")
    configs = [layout.study.runs[run_id].config for run_id in layout.missing_run_ids]
    if configs and (limit_gb or not is_cluster):
        check_replay_fits(max(configs, key=estimate_replay_bytes), limit_gb)


def _is_pack(name: str) -> bool:
    return name.startswith(f"{PACKS_DIRECTORY.name}/")


class ExecutorResources:
    """`workflow` is the Snakefile's. `layout` is None inside a submitted job.

    The wildcard `run` of the rule `train` is a run's ID, or on a cluster `packs/PACK_ID`.
    """

    def __init__(self, workflow: Any, layout: Layout | None) -> None:
        self.workflow, self.layout = WorkflowAdapter(workflow), layout
        self.time_limit_minutes = self.workflow.get_default_resource(
            "runtime", DEFAULT_TIME_LIMIT_MINUTES
        )
        slot_limit = self.workflow.get_resource_limit("gpu")
        # 0 means that the user selected the CPU. Finding no GPU does not: nvidia-smi also fails
        # when the driver is broken, and a long run must then be refused.
        uses_gpu = not (
            slot_limit == 0
            or self.workflow.get_rule_resource("train", "gpu") == 0
            or gpu_slots.are_gpus_hidden()
        )
        if slot_limit is not None and not (isinstance(slot_limit, int) and slot_limit >= 0):
            raise UserError(
                f"--resources has gpu={slot_limit}. "
                "It must be a non-negative integer: the number of concurrent GPU runs."
            )
        # Snakemake limits the cores.
        self.host = Machine(sys.maxsize, sys.maxsize)
        if layout:
            self.host = detect_machine(layout.study, sys.maxsize, uses_gpu, slot_limit)
        self.slot_count = (self.host.capacity.slot_count or 1) if uses_gpu else 0
        self.gpu_count = self.workflow.get_rule_resource(
            "train", "gpu", int(self.workflow.is_cluster or self.host.gpu_count > 0)
        )
        self.submission_lock: IO[bytes] | None = None
        if layout:
            self._validate(layout)
            self._configure_workflow(layout)

    def substitute_packs(self, paths: Iterable[str | Path]) -> list[str]:
        """Replace the markers of packed runs with their packs'. Call it in an input function."""
        return list(dict.fromkeys(self._pack_markers.get(path, path) for path in map(str, paths)))

    def get_threads(self, wildcards: Any, attempt: int) -> int:
        return sum(map(resources.get_core_count, self._load_configs(wildcards.run, attempt)))

    def get_mem_mb(self, wildcards: Any, attempt: int) -> int:
        """Add 50% of the first request at each retry, in case the job ran out of memory."""
        configs, is_pack = self._load_configs(wildcards.run, attempt), _is_pack(wildcards.run)
        if self.workflow.is_cluster:
            job_mb = resources.SNAKEMAKE_MEMORY_MB + is_pack * resources.SERVER_MEMORY_MB
            job_mb += sum(
                resources.estimate_memory_mb(config, self.gpu_count > 0, is_pack)
                for config in configs
            )
        else:
            job_mb = self.host.get_request(configs[0]).memory_mb
        return job_mb * (attempt + 1) // 2

    def get_gpu_memory_mb(self, wildcards: Any) -> int:
        """Return the reservation on a GPU of this host."""
        if _is_pack(wildcards.run) or not self.host.gpu_count:
            return 0
        return self.host.get_request(self._load_config(wildcards.run)).gpu_memory_mb

    def get_runtime(self, wildcards: Any, attempt: int) -> int:
        minutes = resources.estimate_runtime_minutes(self._load_configs(wildcards.run, attempt))
        return min(minutes, self.time_limit_minutes)

    def start(self) -> None:
        """Cancel orphaned jobs and write the jobs' input files. Called from `onstart`."""
        assert self.layout
        if self.workflow.has_remote_executor:
            table_ids = self.layout.auxiliary_table_ids.values()
            digests = {table_id.rpartition("-")[2] for table_id in table_ids}
            digests.update(self.layout.missing_run_ids)
            self.submission_lock = slurm.cancel_orphaned_jobs(digests)
        self.layout.write_job_files()
        for pack_id, run_ids in self._packs.items():
            Pack(pack_id).write_run_ids(run_ids)

    @cached_property
    def _pack_markers(self) -> dict[str, str]:
        """The marker of each packed run's pack, by the run's own marker."""
        markers: dict[str, str] = {}
        for pack_id, run_ids in self._packs.items():
            run_markers = [f"{RUNS_DIRECTORY}/{run_id}/done" for run_id in run_ids]
            markers |= dict.fromkeys(run_markers, str(Pack(pack_id).marker_path))
        return markers

    @cached_property
    def _packs(self) -> dict[str, list[str]]:
        """The run IDs of each SLURM job that has several. Each launch regroups the runs."""
        workflow, layout = self.workflow, self.layout
        is_submitting = workflow.has_remote_executor or workflow.is_dry_run
        has_gpu = self.gpu_count and workflow.get_resource_limit("gpu") != 0
        if not (layout and workflow.is_cluster and is_submitting and has_gpu) or layout.partial:
            return {}
        machine = describe_cluster_gpu(layout.study)
        # The profile's requests replace those of every job, so a pack must fit them.
        core_count = workflow.get_rule_resource("train", "cpus_per_task")
        if isinstance(core_count, int) and core_count > 0:
            machine = dataclasses.replace(machine, core_count=core_count)
        job_mb = workflow.get_rule_resource("train", "mem_mb")
        if isinstance(job_mb, int):
            machine = dataclasses.replace(machine, memory_mb=job_mb - resources.SNAKEMAKE_MEMORY_MB)
        specs = [layout.study.runs[run_id] for run_id in layout.missing_run_ids]
        groups = [[spec.name for spec in group] for group in machine.group_into_packs(specs)]
        return {Pack.from_run_ids(group).pack_id: group for group in groups if len(group) > 1}

    def _validate(self, layout: Layout) -> None:
        if not isinstance(self.time_limit_minutes, int) or self.time_limit_minutes < 1:
            raise UserError(
                f"default-resources has runtime={self.time_limit_minutes}. "
                "It must be a positive integer: the time limit in minutes."
            )
        if self.gpu_count not in (0, 1):
            raise UserError(f"set-resources has train:gpu={self.gpu_count}. It must be 0 or 1.")
        check_replays_fit(layout, self.workflow.is_cluster)

    def _configure_workflow(self, layout: Layout) -> None:
        # A submitted job would reread the study file when it starts, possibly after an edit.
        self.workflow.clear_config_arguments()
        if self.workflow.is_cluster:
            install_slurm_executor()
            return
        if not self.workflow.get_resource_limit("mem_mb"):
            self.workflow.set_resource_limit("mem_mb", self.host.capacity.memory_mb)
        if self.host.gpu_count:
            self.workflow.set_resource_limit("gpu", self.slot_count)
            self.workflow.set_resource_limit("gpu_memory_mb", self.host.capacity.gpu_memory_mb)

    def _load_configs(self, name: str, attempt: int) -> list[Config]:
        """A retry of a pack requests resources only for its unfinished runs."""
        if not _is_pack(name):
            return [self._load_config(name)]
        pack = Pack(Path(name).name)
        run_ids = self._packs.get(pack.pack_id) or pack.read_run_ids()
        if attempt > 1:
            run_ids = [each for each in run_ids if not is_marked_done(each)] or run_ids[:1]
        if not self.layout:  # a run's directory may have been deleted since the submission
            run_ids = [each for each in run_ids if (RUNS_DIRECTORY / each / "spec.json").exists()]
        return list(map(self._load_config, run_ids))

    def _load_config(self, run_id: str) -> Config:
        if self.layout and run_id in self.layout.study.runs:
            return self.layout.study.runs[run_id].config
        return Config.model_validate(
            json.loads((RUNS_DIRECTORY / run_id / "spec.json").read_bytes())["config"]
        )
