"""Submit limits, controller outages and purged jobs must neither spend a retry nor hang."""

import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from qladder.agents.errors import UserError
from qladder.workflow.launch import slurm

# The messages are those of SLURM 22.05, with slurmctld paused or with MaxSubmitJobs reached.
TIMEOUT_MESSAGE = "Socket timed out on send/recv operation"
SUBMIT_LIMIT_MESSAGE = (
    "sbatch: error: AssocMaxSubmitJobLimit\n"
    "sbatch: error: Batch job submission failed: Job violates accounting/QOS policy "
    "(job submit limit, user's size and/or time limits)"
)
SNAKEFILE = """
from qladder.workflow.launch.snakemake_adapter import install_slurm_executor

if workflow.is_main_process:
    install_slurm_executor()

rule toy:
    output: "{name}.out"
    shell: "sh {wildcards.name}.sh"
"""
PROFILE = (
    *("--profile=slurm", "--retries=0", "--latency-wait=1"),
    *("--slurm-init-seconds-before-status-checks=1", "--seconds-between-status-checks=1"),
)


def write_failing_program(workspace, name, message, before_failure="", afterwards=None):
    """Shadow the program `name` with one that fails on its first call only."""
    original = f'{shutil.which(name)} "$@"'
    workspace.write_program(
        name,
        f"if [ ! -e {name}.failed ]; then touch {name}.failed; "
        f'{before_failure.format(original=original)}\necho "{message}" >&2; exit 1; fi\n'
        f"{afterwards or original}",
    )


def start_toy_workflow(cluster, **scripts):
    Path("toy.smk").write_text(SNAKEFILE)
    for name, script in scripts.items():
        Path(f"{name}.sh").write_text(script)
    targets = [f"{name}.out" for name in scripts]
    return cluster.start_process("snakemake", *targets, "--snakefile=toy.smk", *PROFILE)


def list_job_states(cluster):
    return cluster.run_command("squeue", "--noheader", "--states=all", "--format=%T").split()


@pytest.fixture
def job_environment(workspace, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setattr(slurm.time, "sleep", lambda seconds: None)
    return workspace


def test_the_deadline_survives_a_timeout_of_squeue(job_environment, monkeypatch):
    message = f"slurm_load_jobs error: {TIMEOUT_MESSAGE}"
    write_failing_program(job_environment, "squeue", message, afterwards="echo 4:00")
    monkeypatch.setattr(slurm.time, "time", lambda: 1000)
    assert slurm.get_deadline() == 1180


def test_a_requeue_survives_a_timeout_of_scontrol(job_environment):
    message = "Unexpected message received for job 7"
    write_failing_program(job_environment, "scontrol", message, afterwards='echo "$@" >arguments')
    slurm.requeue_job()
    assert Path("arguments").read_text() == "requeue 7\n"


def test_a_forbidden_requeue_is_not_retried(job_environment):
    message = "Requested operation is presently disabled for job 7"
    write_failing_program(job_environment, "scontrol", message, afterwards="true")
    with pytest.raises(UserError, match=f"scontrol failed: {message}"):
        slurm.requeue_job()


@pytest.mark.slow
@pytest.mark.parametrize("slurm_settings", ["MessageTimeout=1"])
def test_a_job_requeues_itself_after_a_controller_outage(cluster):
    source = "from qladder.workflow.launch.slurm import requeue_job; requeue_job()"
    Path("job.sh").write_text(
        f"#!/bin/sh\n[ $SLURM_RESTART_COUNT ] && exec touch restarted\n"
        f"kill -STOP {cluster.controller_pid}; {sys.executable} -c '{source}' 2>>job.log\n"
    )
    Path("job.log").touch()
    cluster.start_process("sleep", "600")  # wait_until requires a running process
    try:
        cluster.run_command("sbatch", "--requeue", "job.sh")
        cluster.wait_until(lambda: "retrying" in Path("job.log").read_text(), timeout=120)
    finally:
        os.kill(cluster.controller_pid, signal.SIGCONT)
    cluster.wait_until(Path("restarted").exists)


@pytest.mark.slow
def test_a_study_waits_at_the_submit_limit_until_it_is_interrupted(cluster):
    """The limit is simulated, because SLURM enforces it only with an accounting database."""
    cluster.write_study(seeds=3, packing=False)
    cluster.write_program(
        "sbatch",
        f'if [ $(squeue --noheader | wc -l) -ge $(cat limit) ]; then echo "{SUBMIT_LIMIT_MESSAGE}" '
        f'>&2; exit 1; fi\nexec {shutil.which("sbatch")} "$@"',
    )
    Path("limit").write_text("1")
    command = ("env", "--default-signal=INT", "snakemake")  # a background shell ignores SIGINT
    resources = ("--default-resources", "slurm_partition=closed")  # jobs stay pending there
    snakemake = cluster.start_process(*command, "--configfile", "mine.yaml", *resources, *PROFILE)
    cluster.wait_until(lambda: "AssocMaxSubmitJobLimit" in cluster.read_log())
    Path("limit").write_text("2")
    cluster.wait_until(lambda: list_job_states(cluster) == ["PENDING"] * 2, timeout=120)
    assert "Error in rule" not in cluster.read_log()
    snakemake.send_signal(signal.SIGINT)
    snakemake.wait(timeout=120)
    assert list_job_states(cluster) == ["CANCELLED"] * 2


@pytest.mark.slow
def test_an_invalid_submission_still_fails(cluster):
    write_failing_program(cluster, "sbatch", "sbatch: error: invalid partition specified: absent")
    assert start_toy_workflow(cluster, job="touch job.out").wait(timeout=300) == 1
    assert "invalid partition" in cluster.read_log()


@pytest.mark.slow
def test_timeouts_of_sbatch_and_srun_spend_no_retry_and_leave_no_duplicate(cluster):
    # A timed-out sbatch can still create its job.
    message = f"sbatch: error: Batch job submission failed: {TIMEOUT_MESSAGE}"
    write_failing_program(cluster, "sbatch", message, before_failure="{original} --hold")
    message = f"srun: error: Unable to confirm allocation for job 2: {TIMEOUT_MESSAGE}"
    write_failing_program(cluster, "srun", message)
    snakemake = start_toy_workflow(cluster, job="touch job.out")
    assert snakemake.wait(timeout=300) == 0, cluster.read_log()
    assert sorted(list_job_states(cluster)) == ["CANCELLED", "COMPLETED", "FAILED"]


@pytest.mark.slow
@pytest.mark.parametrize("slurm_settings", ["MinJobAge=3"])
def test_jobs_purged_between_two_polls_are_completed(cluster):
    wait_command = "until [ -e released ]; do sleep 0.2; done"
    snakemake = start_toy_workflow(
        cluster, passing=f"{wait_command}; touch passing.out", failing=f"{wait_command}; false"
    )
    cluster.wait_until(lambda: cluster.read_log().count("has been submitted") == 2)
    # Pausing Snakemake is equivalent to a polling interval longer than MinJobAge.
    snakemake.send_signal(signal.SIGSTOP)
    Path("released").touch()
    cluster.wait_until(lambda: not list_job_states(cluster))
    snakemake.send_signal(signal.SIGCONT)
    assert snakemake.wait(timeout=120) == 1
    assert cluster.read_log().count("Finished jobid") == 1
    assert "left the queue without its output" in cluster.read_log()
    assert Path("passing.out").exists()
