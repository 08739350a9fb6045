"""The workflow on a real SLURM with two fake GPUs."""

import math
import re
from pathlib import Path

import pytest
import yaml

from qladder.agents.replay.memory import estimate_replay_bytes
from qladder.agents.training import run
from qladder.agents.training.record import RunDirectory
from qladder.workflow.launch.slurm import parse_duration
from qladder.workflow.papers.catalogue import FIGURES
from qladder.workflow.store.paths import RUNS_DIRECTORY
from qladder.workflow.study import Study

SNAKEMAKE = ("snakemake", "--cores", "all", "--profile", "slurm")
SHOW_JOB = ("scontrol", "--oneliner", "show", "job")
STATUS = ("qladder", "status", "--configfile", "mine.yaml")


def start_workflow(cluster, **site_profile):
    Path("site.yaml").write_text(yaml.safe_dump(site_profile | {"retries": 0}))
    return cluster.start_process(*SNAKEMAKE, "--profile", "site.yaml", "--configfile", "mine.yaml")


def read_jobs(cluster):
    """Return the `scontrol show job` fields of each pending or running job, by job ID."""
    job_ids = cluster.run_command("squeue", "--noheader", "--format=%i", "--states=PD,R").split()
    return {
        job_id: dict(re.findall(r"(\S+?)=(\S*)", cluster.run_command(*SHOW_JOB, job_id)))
        for job_id in job_ids
    }


def wait_for_jobs(cluster, count, excluded_ids=()):
    def read_new_jobs():
        jobs = {key: job for key, job in read_jobs(cluster).items() if key not in excluded_ids}
        return len(jobs) == count and jobs

    return cluster.wait_until(read_new_jobs)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("0:59", 59), ("3:59:01\n", 14341), ("2-00:00:10", 172810), ("UNLIMITED", math.inf)],
)
def test_parse_duration(text, seconds):
    assert parse_duration(text) == seconds


def test_job_resources_and_cancellation_of_orphaned_jobs(cluster):
    agents = [{"name": "short", "extends": "dqn", "frames": "1M", "seeds": 3}, "r2d2"]
    study = {"games": "pong", "agents": agents, "figures": ["corridor"]}
    Path("mine.yaml").write_text(yaml.safe_dump(study))
    runs = {spec.agent: spec for spec in Study.load([Path("mine.yaml")]).runs.values()}
    # Jobs in this partition stay pending.
    site_profile = {
        "default-resources": {"slurm_partition": "closed", "runtime": 90, "mem_mb": 1000}
    }
    snakemake = start_workflow(cluster, **site_profile)
    jobs = wait_for_jobs(cluster, 3)

    def find_job(substring):
        return next(job for job in jobs.values() if substring in job["Comment"])

    short, long, toy = (
        find_job("packs"),
        find_job(runs["r2d2"].name),
        find_job("corridor"),
    )
    for job, spec in ((short, runs["short"]), (long, runs["r2d2"])):
        assert re.fullmatch(r"gres[:/]gpu[:=]1", job["TresPerJob"])
        assert (job["NumTasks"], job["Partition"], job["Requeue"]) == ("1", "closed", "1")
        assert (
            int(job["MinMemoryNode"].removesuffix("M")) * 1e6
            > estimate_replay_bytes(spec.config) + 2e9
        )
    assert (short["CPUs/Task"], short["TimeLimit"]) == ("3", "00:32:00")
    assert (long["CPUs/Task"], long["TimeLimit"]) == ("16", "01:30:00")
    assert "gpu" not in str(toy.get("TresPerJob")) + str(toy.get("TresPerNode"))
    assert "4 queued" in cluster.run_command(*STATUS)

    snakemake.kill()
    snakemake.wait()
    start_workflow(cluster, **site_profile, **{"set-resources": {"train": {"gpu": 0}}})
    new_jobs = wait_for_jobs(cluster, 5, excluded_ids=jobs)
    assert read_jobs(cluster).keys() == new_jobs.keys()
    assert not any("TresPerJob" in job for job in new_jobs.values())


@pytest.mark.slow
def test_the_smoke_study_runs_on_slurm_through_to_the_report(cluster):
    # Two runs of a pack fit this GPU at once. All 16 would starve the other tests.
    cluster.write_program("nvidia-smi", "echo 0, GPU-a, 1536; echo 1, GPU-b, 1536")
    cluster.run_command(*SNAKEMAKE, "--config", "study=smoke")
    for name in Study.load(overrides={"study": "smoke"}).runs:
        assert RunDirectory(RUNS_DIRECTORY / name).is_finished
        assert "as SLURM job" in (RUNS_DIRECTORY / name / "train.log").read_text()
    reports = Path("reports/smoke")
    # These need several games or a paper's budget.
    expected_figures = FIGURES.keys() - {"iqm_curves", "games_above_human", "published_comparison"}
    for suffix in ("png", "pdf", "csv"):
        assert {path.stem for path in reports.glob(f"*.{suffix}")} >= expected_figures
    page = (reports / "index.html").read_text()
    assert [name for name in expected_figures if name not in page] == []
    assert "Nothing to be done" in cluster.run_command(
        *SNAKEMAKE, "--config", "study=smoke", "--dry-run"
    )


@pytest.mark.slow
@pytest.mark.long
class TestInterruptions:
    """With retries=0, a run can finish only through requeues."""

    @pytest.fixture
    def spec(self, cluster, throttled_agent):
        (spec,) = cluster.write_study(agents=[throttled_agent], frames="20k").runs.values()
        return spec

    def wait_for_training(self, cluster, spec):
        cluster.wait_until((RUNS_DIRECTORY / spec.name / "progress.json").exists)
        assert "1 running" in cluster.run_command(*STATUS)

    def finish_and_compare(self, cluster, spec, snakemake, resume_count):
        cluster.wait_until(
            lambda: len(self.read_record(spec).get("resumed_from_frames", [])) >= resume_count
        )
        Path("throttle").unlink()
        assert snakemake.wait() == 0, cluster.read_log()
        uninterrupted = run.train(
            spec.config, Path("uninterrupted"), run.Options(threads=1), "throttled", True
        )
        record = self.read_record(spec)
        assert min(record["resumed_from_frames"]) > spec.config.replay.start_frames
        assert record["weights_sha256"] == uninterrupted["weights_sha256"]
        assert Path("reports/mine/index.html").exists()

    def read_record(self, spec):
        return RunDirectory(RUNS_DIRECTORY / spec.name).read_record()

    def test_a_run_is_requeued_at_two_time_limits(self, cluster, spec):
        snakemake = start_workflow(cluster, **{"default-resources": {"runtime": 1, "mem_mb": 1000}})
        self.finish_and_compare(cluster, spec, snakemake, resume_count=2)
        assert (RUNS_DIRECTORY / spec.name / "train.log").read_text().count("requeueing") >= 2

    def test_a_run_is_preempted_and_its_study_file_is_corrupted_meanwhile(self, cluster, spec):
        snakemake = start_workflow(cluster)
        self.wait_for_training(cluster, spec)
        Path("mine.yaml").write_text("games: [")
        cluster.run_command("srun", "--partition=urgent", "--cpus-per-task=16", "true")
        self.finish_and_compare(cluster, spec, snakemake, resume_count=1)

    def test_snakemake_is_killed_and_restarted(self, cluster, spec):
        snakemake = start_workflow(cluster)
        self.wait_for_training(cluster, spec)
        snakemake.kill()
        snakemake.wait()
        self.finish_and_compare(cluster, spec, start_workflow(cluster), resume_count=1)
        assert "Cancelling 1 job" in cluster.read_log()


@pytest.mark.slow
@pytest.mark.long
def test_a_long_run_fails_immediately_if_its_gpu_is_unusable(cluster):
    if run.Hardware.find("auto", "float32").device.type == "cuda":
        pytest.skip("this machine has a real GPU")
    Path("mine.yaml").write_text("{games: pong, agents: dqn}")
    assert start_workflow(cluster).wait() != 0
    assert "no device 'cuda'" in cluster.run_command(*STATUS)
