"""Runs training jobs as subprocesses, as many at once as fit. Needs no Snakemake."""

import contextlib
import math
import os
import signal
import subprocess
import sys
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from qladder.agents import files
from qladder.agents.errors import UserError
from qladder.workflow.launch.attempt import Attempt
from qladder.workflow.launch.packing import Resources, fits_capacity
from qladder.workflow.store.paths import RUNS_DIRECTORY

MAX_KILL_RESTARTS = 2
STOP_SIGNALS = signal.SIGINT, signal.SIGTERM
# A run checkpoints and exits with EX_TEMPFAIL, unless the signal arrives before it trains.
STOPPED_EXIT_CODES = os.EX_TEMPFAIL, -signal.SIGINT, -signal.SIGTERM

Outcome = Literal["finished", "failed", "stopped"]


class Job(NamedTuple):
    run_id: str
    request: Resources
    arguments: tuple[object, ...]  # of qladder.workflow.launch.training_jobs


class Scheduler:
    """On SIGINT or SIGTERM, or at `deadline`, it starts no more jobs and waits for the others."""

    def __init__(
        self, capacity: Resources, deadline: float = math.inf, quiet: bool = False
    ) -> None:
        self.capacity, self.deadline, self.quiet = capacity, deadline, quiet
        self.running: dict[int, tuple[subprocess.Popen, Job]] = {}
        self.is_interrupted = False

    def run_jobs(self, jobs: Iterable[Job]) -> Iterator[tuple[str, Outcome]]:
        """Yield the run ID and outcome of each job that was started."""
        waiting, kill_counts = deque(jobs), Counter[str]()
        with contextlib.ExitStack() as stack:
            for number in STOP_SIGNALS:
                stack.callback(signal.signal, number, signal.signal(number, self._stop_jobs))
            while True:
                while waiting and self._can_start(waiting[0]):
                    self._start_job(waiting.popleft())
                if not self.running:
                    return
                job, exit_code = self._wait_for_job()
                if exit_code == 0:
                    yield job.run_id, "finished"
                elif exit_code in STOPPED_EXIT_CODES or self.is_interrupted:
                    yield job.run_id, "stopped"
                elif exit_code < 0 and kill_counts[job.run_id] < MAX_KILL_RESTARTS:
                    kill_counts[job.run_id] += 1
                    Attempt(RUNS_DIRECTORY / job.run_id).write_log(f"killed by signal {-exit_code}")
                    waiting.appendleft(job)
                else:
                    _record_exit_code(job.run_id, exit_code)
                    yield job.run_id, "failed"

    def _can_start(self, job: Job) -> bool:
        requests = [job.request, *(other.request for _, other in self.running.values())]
        is_stopping = self.is_interrupted or time.time() >= self.deadline
        return not is_stopping and fits_capacity(requests, self.capacity)

    def _start_job(self, job: Job) -> None:
        module = "qladder.workflow.launch.training_jobs"
        process = subprocess.Popen(
            [sys.executable, "-m", module, *map(str, job.arguments)],
            stderr=subprocess.DEVNULL if self.quiet else None,  # errors also go to train.log
            env=os.environ | {"OMP_NUM_THREADS": str(job.request.core_count)},
        )
        self.running[process.pid] = process, job
        if self.is_interrupted:  # the signal arrived during Popen
            process.terminate()

    def _wait_for_job(self) -> tuple[Job, int]:
        while True:
            for pid, (process, job) in self.running.items():
                if (exit_code := process.poll()) is not None:
                    del self.running[pid]
                    return job, exit_code
            time.sleep(0.1)

    def _stop_jobs(self, signal_number: int, frame: object) -> None:
        self.is_interrupted = True
        for process, _ in self.running.values():
            process.terminate()


def _record_exit_code(run_id: str, exit_code: int) -> None:
    """Write error.txt for a process that could not, so that `status` reports the failure."""
    if not (path := Attempt(RUNS_DIRECTORY / run_id).error_path).exists():
        cause = (
            f"was killed by signal {-exit_code}" if exit_code < 0 else f"exited with {exit_code}"
        )
        with contextlib.suppress(UserError):
            files.write_atomic(path, f"The training process {cause}.")
