"""SLURM commands: the job's deadline, requeueing, and cancellation of orphaned jobs."""

import fcntl
import math
import os
import re
import subprocess
import sys
import time
from collections.abc import Collection
from pathlib import Path
from typing import IO, NamedTuple

from qladder.agents.errors import UserError
from qladder.agents.locks import open_lock, try_lock
from qladder.workflow.launch.packs import PACKS_DIRECTORY, Pack

LOG_DIRECTORY = Path(".snakemake/slurm_logs")
# The end of a job's time limit is reserved for an evaluation in progress and the checkpoint.
MARGIN_FRACTION, MAX_MARGIN_SECONDS = 0.25, 1800
COMMAND_TIMEOUT_SECONDS, MAX_RETRY_DELAY_SECONDS = 300, 30

# What SLURM's clients print while slurmctld is overloaded, restarting or failing over.
# `scontrol requeue` reports a timeout as an unexpected message.
CONTROLLER_ERROR = re.compile(
    "timed out|Unable to contact slurm controller|Unexpected message received|Zero Bytes were"
    r"|Communication \w+ failure|Connection re(?:fused|set)|standby mode|temporarily|try again"
)


class ControllerUnavailableError(UserError):
    """slurmctld did not respond. It may still have executed the command."""


class QueuedJob(NamedTuple):
    job_id: str
    digest: str  # the hash of the job's run or auxiliary table


def run_command(*command: str) -> str:
    """Run a SLURM command once, and return its standard output."""
    try:
        return subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=COMMAND_TIMEOUT_SECONDS
        ).stdout
    except subprocess.TimeoutExpired as error:
        raise ControllerUnavailableError(f"{command[0]} timed out: {error.timeout} s.") from None
    except subprocess.CalledProcessError as error:
        is_transient = CONTROLLER_ERROR.search(error.stderr)
        error_type = ControllerUnavailableError if is_transient else UserError
        raise error_type(f"{command[0]} failed: {' '.join(error.stderr.split())}") from None
    except OSError as error:
        raise UserError(f"Cannot run {command[0]}: {error.strerror}. Is SLURM on PATH?") from None


def run_with_retries(*command: str) -> str:
    """Repeat a command until slurmctld responds. In a job, the time limit bounds the wait."""
    delay_seconds = 1
    while True:
        try:
            return run_command(*command)
        except ControllerUnavailableError as error:
            print(f"{error} (retrying in {delay_seconds} s)", file=sys.stderr, flush=True)
        time.sleep(delay_seconds)
        delay_seconds = min(2 * delay_seconds, MAX_RETRY_DELAY_SECONDS)


def get_job_id() -> str:
    return os.environ["SLURM_JOB_ID"]


def parse_duration(text: str) -> float:
    """Convert `[days-][hours:]minutes:seconds` to seconds, and a word (UNLIMITED) to infinity."""
    days, _, clock_time = text.strip().rpartition("-")
    if not clock_time[:1].isdigit():
        return math.inf
    parts = map(int, reversed(clock_time.split(":")))
    return int(days or 0) * 86400 + sum(part * 60**power for power, part in enumerate(parts))


def get_deadline() -> float:
    """Return the `time.time()` at which this job must checkpoint and requeue itself.

    A signal cannot serve: with proctrack/cgroup, it reaches only the Snakemake wrapper process.
    """
    output = run_with_retries("squeue", "--noheader", "--jobs", get_job_id(), "--format=%L")
    remaining_seconds = parse_duration(output)
    margin_seconds = min(MARGIN_FRACTION * remaining_seconds, MAX_MARGIN_SECONDS)
    return time.time() + remaining_seconds - margin_seconds


def requeue_job() -> None:
    """Requeue this job. It keeps its ID, so Snakemake continues to wait and spends no retry."""
    run_with_retries("scontrol", "requeue", get_job_id())


def get_pack_log_path(pack: Pack, job_id: str) -> Path:
    return LOG_DIRECTORY / "rule_train" / f"{PACKS_DIRECTORY.name}_{pack.pack_id}" / f"{job_id}.log"


def _list_digests(job_id: str, log_path: Path) -> list[str]:
    prefix, _, digest = log_path.parent.name.rpartition("_")
    if prefix == PACKS_DIRECTORY.name and Pack(digest).runs_path.exists():
        return Pack(digest).list_active_run_ids(job_id)
    return [digest]


def list_queued_jobs(retry: bool = False) -> list[QueuedJob]:
    """List the pending and running jobs whose logs are in this working directory.

    A pack's job is listed once for each run that it has yet to finish.
    """
    run = run_with_retries if retry else run_command
    output = run("squeue", "--me", "--all", "--noheader", "--Format=JobID:|,StdOut:")
    return [
        QueuedJob(job_id, digest)
        for job_id, log_path in (line.split("|", 1) for line in output.splitlines())
        if Path(log_path).is_relative_to(LOG_DIRECTORY.resolve())
        for digest in _list_digests(job_id, Path(log_path))
    ]


def cancel_orphaned_jobs(digests: Collection[str]) -> IO[bytes]:
    """Cancel the jobs for `digests` that a killed Snakemake left, before they are resubmitted.

    Returns a shared lock, to be held until exit. While another process holds it, its jobs are
    not orphans, and nothing is cancelled.
    """
    lock = open_lock(LOG_DIRECTORY.with_name("submitting.lock"))
    if try_lock(lock):
        job_ids = {job.job_id for job in list_queued_jobs(retry=True) if job.digest in digests}
        if job_ids:
            print(f"Cancelling {len(job_ids)} job(s) of an earlier Snakemake.", file=sys.stderr)
            run_with_retries("scancel", "--quiet", *job_ids)
    while not try_lock(lock, fcntl.LOCK_SH):
        time.sleep(0.5)
    return lock
