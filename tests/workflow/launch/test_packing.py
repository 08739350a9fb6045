"""The packing rule, and the jobs that the workflow derives from it."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest
from support import make_paper_config

from qladder.agents.errors import UserError
from qladder.agents.training.record import RunDirectory
from qladder.workflow.launch import packs, resources, scheduler, slurm, training_jobs
from qladder.workflow.launch.packing import Machine, describe_cluster_gpu, fits_capacity
from qladder.workflow.launch.packs import Pack
from qladder.workflow.launch.status import format_study_status
from qladder.workflow.store.paths import RUNS_DIRECTORY
from qladder.workflow.study import Study

DQN = make_paper_config("dqn")
RUN_MB = resources.estimate_memory_mb(DQN, has_gpu=True, is_packed=True)
RUN_GPU_MB = resources.estimate_gpu_memory_mb(DQN, is_packed=True)
UNLIMITED = 10**7
DRY_RUN = ("snakemake", "--dry-run", "--configfile", "mine.yaml")


@pytest.mark.parametrize(
    ("machine", "expected_count"),
    [
        (Machine(16, UNLIMITED, 1, UNLIMITED, True), 16),
        (Machine(99, UNLIMITED, 2, UNLIMITED, True), 64),
        (Machine(16, resources.SERVER_MEMORY_MB + 5 * RUN_MB, 1, UNLIMITED, True), 5),
        (Machine(16, UNLIMITED, 1, int((610 + 4 * RUN_GPU_MB) / 0.9), True), 4),
        (Machine(16, UNLIMITED, 1, 100, True), 1),
        (Machine(16, UNLIMITED, 2, UNLIMITED, True, slot_limit=5), 5),
        (Machine(16, UNLIMITED, 2, UNLIMITED), 6),
        (Machine(16, UNLIMITED, 1, UNLIMITED, slot_limit=8), 8),
        (Machine(16, UNLIMITED), 16),
    ],
)
def test_the_tightest_limit_sets_the_concurrency(machine, expected_count):
    assert machine.get_max_concurrency(DQN) == expected_count
    requests = [machine.get_request(DQN)] * (expected_count + 1)
    assert fits_capacity(requests[1:], machine.capacity)
    assert not fits_capacity(requests, machine.capacity)


def test_packs_partition_the_runs_and_leave_unpackable_runs_alone(workspace, throttled_agent):
    agents = ["dqn", "dqn-2013", "rainbow", "r2d2", throttled_agent]
    settings = {"games": "pong, alien, seaquest", "agents": agents, "seeds": 7}
    Path("mine.yaml").write_text(json.dumps(settings))
    study = Study.load([Path("mine.yaml")])
    machine = describe_cluster_gpu(study)
    packs = machine.group_into_packs(study.runs.values())
    assert sorted(spec.name for pack in packs for spec in pack) == sorted(study.runs)
    assert packs == machine.group_into_packs(reversed(study.runs.values()))
    assert [len(pack) for pack in packs if len(pack) > 1] == [16, 16, 16, 15]
    assert {pack[0].agent for pack in packs if len(pack) == 1} == {"r2d2", "throttled"}
    assert sum(len({spec.config.frames for spec in pack}) > 1 for pack in packs) == 1


def test_a_pack_whose_runs_were_deleted_gets_a_new_name(workspace):
    pack = Pack.from_run_ids(["a", "b"])
    pack.write_run_ids(["a", "b"])
    assert Pack.from_run_ids(["b", "a"]).pack_id == pack.pack_id
    pack.marker_path.touch()
    assert not Pack.from_run_ids(["a", "b"]).marker_path.exists()


@pytest.mark.parametrize(
    ("arguments", "expected_core_counts"),
    [
        (["--profile", "slurm", "--config", "cores_per_gpu=3"], [1, 3, 3]),
        pytest.param(
            ["--profile", "slurm", "--set-resources", "train:cpus_per_task=4"],
            [4, 4],
            marks=pytest.mark.slow,
        ),
        pytest.param(
            ["--profile", "slurm", "--set-resources", "train:gpu=0"],
            [1] * 7,
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_cluster_job_holds_a_pack(workspace, arguments, expected_core_counts):
    workspace.write_study(seeds=7)
    output = workspace.run_command(*DRY_RUN, *arguments)
    assert sorted(map(int, re.findall(r" cpus_per_task=(\d+)", output))) == expected_core_counts
    assert not Path("results").exists()


class FinishedRunDirectory(RunDirectory):
    is_finished = True


class TestPackJob:
    """Each run's process is a shell script, which gets the run's marker as $1."""

    @pytest.fixture
    def start_pack(self, workspace, monkeypatch):
        self.study = workspace.write_study(seeds=3)
        self.pack = Pack.from_run_ids(list(self.study.runs))
        self.pack.write_run_ids(list(self.study.runs))
        for run_id, spec in self.study.runs.items():
            spec.save(RUNS_DIRECTORY / run_id)
        workspace.write_program("runner", 'echo >>"$(dirname $4)/starts"; exec sh "$4.sh" "$4"')
        monkeypatch.setattr(sys, "executable", shutil.which("runner"))
        monkeypatch.setenv("SLURM_JOB_ID", "7")
        monkeypatch.setattr(slurm, "get_deadline", lambda: 100)
        monkeypatch.setattr(slurm, "requeue_job", lambda: Path("requeued").touch())
        monkeypatch.setattr(scheduler.time, "time", lambda: 100 * Path("deadline").exists())
        monkeypatch.setattr(packs, "RunDirectory", FinishedRunDirectory)

        def start_pack(*scripts):
            for run_id, script in zip(self.study.runs, scripts, strict=True):
                (RUNS_DIRECTORY / run_id / "done.sh").write_text(script)
            training_jobs.train_pack(self.pack, core_count=1)

        return start_pack

    def count_starts(self):
        paths = [RUNS_DIRECTORY / run_id / "starts" for run_id in self.study.runs]
        return [len(path.read_text()) if path.exists() else 0 for path in paths]

    def test_a_requeue_repeats_neither_finished_nor_failed_runs(self, start_pack, monkeypatch):
        with pytest.raises(UserError, match="not finished"):
            start_pack("touch $1", "exit 1", "touch deadline; exit 75")
        Path("requeued").unlink()
        Path("deadline").unlink()
        with pytest.raises(UserError, match=f"not finished: {list(self.study.runs)[1]}\\."):
            start_pack(*["touch $1"] * 3)
        assert self.count_starts() == [1, 1, 2]
        assert not Path("requeued").exists()
        monkeypatch.setenv("SLURM_JOB_ID", "8")  # Snakemake's retry
        start_pack(*["touch $1"] * 3)
        assert self.count_starts() == [1, 2, 2]

    def test_a_killed_run_restarts_twice_and_status_reports_it(self, workspace, start_pack):
        with pytest.raises(UserError, match="not finished"):
            start_pack("kill -KILL $$", "touch deadline; exit 75", "touch $1")
        assert self.count_starts() == [3, 1, 0]
        log_path = slurm.get_pack_log_path(self.pack, "7").resolve()
        log_path.parent.mkdir(parents=True)
        workspace.write_program("squeue", f"echo '7|{log_path}'")
        output = format_study_status(self.study)
        assert "3 runs, 1 failed, 2 queued" in output
        assert "was killed by signal 9" in output

    def test_a_deleted_run_does_not_stop_the_others(self, start_pack):
        (RUNS_DIRECTORY / next(iter(self.study.runs)) / "spec.json").unlink()
        with pytest.raises(UserError, match="not finished"):
            start_pack(*["touch $1"] * 3)
        assert self.count_starts() == [0, 1, 1]

    def test_sigterm_stops_every_run_and_records_no_failure(self, start_pack):
        with pytest.raises(UserError, match="not finished"):
            start_pack("kill -TERM $PPID; exec sleep 60", "touch $1", "touch $1")
        assert self.count_starts() == [1, 0, 0]
        assert self.pack.list_active_run_ids("7") == list(self.study.runs)
