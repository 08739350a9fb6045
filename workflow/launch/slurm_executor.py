"""Snakemake's SLURM executor, extended for submit limits, controller outages and purged jobs."""

import contextlib
import re
import threading
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from snakemake_executor_plugin_slurm import Executor  # type: ignore[import-untyped]

from qladder.agents.errors import UserError
from qladder.workflow.launch import slurm

# Matches AssocMaxSubmitJobLimit, QOSMaxSubmitJobPerUserLimit, QOSGrpSubmitJobsLimit and so on.
SUBMIT_LIMIT_ERROR = re.compile(r"\w*(?:Max|Grp)Submit\w+")
# The plugin starts the rule's command with srun, which contacts slurmctld first.
SRUN_ERROR = re.compile(f"srun: error: Unable to .*(?:{slurm.CONTROLLER_ERROR.pattern}).*")
CLUSTER_RESOURCES = ("cluster", "clusters", "slurm_cluster")


class FaultTolerantExecutor(Executor):
    """Spends a retry only on a job that was started and failed."""

    def __init__(self, workflow: Any, logger: Any) -> None:
        # The base class starts its polling thread, so these must exist first.
        self.cancel_event, self.submission_lock = threading.Event(), threading.Lock()
        self.submitting_job: Any = None
        self.submission_error: re.Match[str] | None = None
        self.submitted_job_ids: set[str] = set()
        self.purge_times: dict[str, float] = {}
        self.logged_warnings: set[str] = set()
        super().__init__(workflow, logger)

    def run_job(self, job: Any) -> None:
        """Call sbatch until it accepts `job`, or fails with an error that is not transient."""
        with self.submission_lock:
            may_be_submitted = False
            while not self.cancel_event.is_set():
                if not may_be_submitted or self._cancel_untracked_jobs():
                    self.submitting_job, self.submission_error = job, None
                    super().run_job(job)  # calls report_job_submission or report_job_error
                    self.submitting_job = None
                    if not (error := self.submission_error):
                        return
                    may_be_submitted = error.re is slurm.CONTROLLER_ERROR
                    self._warn_once(f"sbatch failed ({error[0]}). Retrying until it succeeds.")
                self.cancel_event.wait(self.next_seconds_between_status_checks)

    def report_job_submission(self, job_info: Any, register_job: bool = True) -> None:
        self.submitted_job_ids.add(job_info.external_jobid)
        super().report_job_submission(job_info, register_job)

    def report_job_error(self, job_info: Any, msg: str = "", **kwargs: Any) -> None:
        if job_info.external_jobid:
            if error := SRUN_ERROR.search(_read_job_log(job_info)):
                self.logger.warning(f"Resubmitting job {job_info.external_jobid}: {error[0]}")
                threading.Thread(target=self.run_job, args=[job_info.job], daemon=True).start()
                return
        elif job_info.job is self.submitting_job:
            error = SUBMIT_LIMIT_ERROR.search(msg) or slurm.CONTROLLER_ERROR.search(msg)
            if error:
                self.submission_error = error
                return
        super().report_job_error(job_info, msg, **kwargs)

    async def check_active_jobs(self, active_jobs: list[Any]) -> AsyncIterator[Any]:
        """Also complete the jobs that slurmctld purged (MinJobAge) between two polls."""
        remaining_jobs = [job_info async for job_info in super().check_active_jobs(active_jobs)]
        listed_ids = self._list_job_ids("--states=all") if remaining_jobs else None
        for job_info in remaining_jobs:
            is_purged = (
                listed_ids is not None
                and job_info.external_jobid not in listed_ids
                # squeue lists only the local cluster.
                and not any(map(job_info.job.resources.get, CLUSTER_RESOURCES))
            )
            if not (is_purged and self._report_purged_job(job_info)):
                yield job_info

    def cancel(self) -> None:
        self.cancel_event.set()
        super().cancel()
        # The base class omits the jobs that were being submitted or polled at that moment.
        with contextlib.suppress(UserError):
            slurm.run_command("scancel", "--me", "--name", self.run_uuid)

    def _report_purged_job(self, job_info: Any) -> bool:
        """Infer the result from the job's outputs. Return False while they may yet appear."""
        purge_time = self.purge_times.setdefault(job_info.external_jobid, time.monotonic())
        if all(Path(output).exists() for output in job_info.job.output):
            self.report_job_success(job_info)
        elif time.monotonic() - purge_time >= self.workflow.execution_settings.latency_wait:
            message = f"SLURM job {job_info.external_jobid} left the queue without its output. "
            self.report_job_error(job_info, message, aux_logs=[str(job_info.aux["slurm_logfile"])])
        else:
            return False
        return True

    def _cancel_untracked_jobs(self) -> bool:
        """Cancel any job that a timed-out sbatch created. Return False if slurmctld is down."""
        if (job_ids := self._list_job_ids()) is None:
            return False
        try:
            if untracked_ids := job_ids - self.submitted_job_ids:
                slurm.run_command("scancel", "--quiet", *untracked_ids)
        except UserError as error:
            self._warn_once(str(error))
            return False
        return True

    def _list_job_ids(self, *options: str) -> set[str] | None:
        """Return the IDs of this workflow's jobs, or None if squeue fails."""
        command = ["squeue", "--me", "--all", "--array", "--noheader", "--format=%i", *options]
        try:
            return set(slurm.run_command(*command, "--name", self.run_uuid).split())
        except UserError as error:
            self._warn_once(str(error))
            return None

    def _warn_once(self, message: str) -> None:
        if message not in self.logged_warnings:
            self.logged_warnings.add(message)
            self.logger.warning(message)


def _read_job_log(job_info: Any) -> str:
    with contextlib.suppress(OSError):
        return job_info.aux["slurm_logfile"].read_text("utf-8", errors="replace")
    return ""
