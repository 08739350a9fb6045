"""The training commands: `python -m qladder.workflow.launch.training_jobs JOB MARKER ARGUMENT...`.

MARKER is the `done` file in the directory of a run or of a pack.
"""

import os
import sys
import time
from pathlib import Path

from qladder.agents.errors import StoppedError, UserError, exit_on_user_error
from qladder.agents.gpus import read_gpu_memory_mb
from qladder.workflow.launch import slurm
from qladder.workflow.launch.attempt import Attempt
from qladder.workflow.launch.gpu_slots import Reservation
from qladder.workflow.launch.packs import PACKS_DIRECTORY, Pack
from qladder.workflow.store.paths import RUNS_DIRECTORY
from qladder.workflow.studies.spec import RunSpec


def train_locally(
    path: Path,
    thread_count: str,
    slot_count: str,
    gpu_memory_mb: str,
    gpu_capacity_mb: str,
    has_server: str,
) -> None:
    reservation = Reservation(int(gpu_memory_mb), int(gpu_capacity_mb))
    Attempt(path).run_locally(int(thread_count), int(slot_count), has_server == "True", reservation)


def train_submitted(path: Path, cpu_count: str, gpu_count: str) -> None:
    if path.parent == PACKS_DIRECTORY:
        # A negative cpus_per_task leaves the number of cores to the site.
        core_count = int(cpu_count) if int(cpu_count) > 0 else len(os.sched_getaffinity(0))
        train_pack(Pack(path.name), core_count)
    else:
        Attempt(path).run_submitted(max(1, int(cpu_count)), int(gpu_count))


def train_in_pack(path: Path, pack_id: str, deadline: str) -> None:
    Attempt(path).run_in_pack(Pack(pack_id), float(deadline))


def train_pack(pack: Pack, core_count: int) -> None:
    """Train the pack's unfinished runs, and requeue this SLURM job if the deadline stops any."""
    from qladder.workflow.launch.packing import Machine
    from qladder.workflow.launch.scheduler import Job, Scheduler

    job_id, deadline = slurm.get_job_id(), slurm.get_deadline()
    # The pack was sized for the job's RAM, but its GPU can be smaller than was assumed.
    machine = Machine(core_count, sys.maxsize, 1, read_gpu_memory_mb() or sys.maxsize, True)
    jobs = {}
    for run_id in pack.list_active_run_ids(job_id):
        try:
            request = machine.get_request(RunSpec.load(RUNS_DIRECTORY / run_id).config)
        except UserError as error:
            print(error, file=sys.stderr)
            pack.record_failure(job_id, run_id)
            continue
        arguments = "in_pack", RUNS_DIRECTORY / run_id / "done", pack.pack_id, deadline
        jobs[run_id] = Job(run_id, request, arguments)
    for run_id, outcome in Scheduler(machine.capacity, deadline).run_jobs(jobs.values()):
        if outcome == "failed":
            pack.record_failure(job_id, run_id)
        if outcome != "stopped":
            del jobs[run_id]
    if jobs and time.time() >= deadline:
        slurm.requeue_job()
    if unfinished_ids := pack.list_unfinished_run_ids():
        raise UserError(
            f"These runs are not finished: {', '.join(unfinished_ids)}. `qladder status` shows why."
        )


JOBS = {"local": train_locally, "submitted": train_submitted, "in_pack": train_in_pack}


def main() -> None:
    name, marker, *arguments = sys.argv[1:]
    with exit_on_user_error():
        try:
            JOBS[name](Path(marker).parent, *arguments)  # type: ignore[operator]
        except StoppedError as error:
            print(f"qladder: {error}", file=sys.stderr)
            sys.exit(os.EX_TEMPFAIL)
    Path(marker).touch()


if __name__ == "__main__":
    main()
