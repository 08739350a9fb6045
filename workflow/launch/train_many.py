"""`qladder train-many`: train a study's unfinished runs on this machine, without Snakemake."""

import os

from qladder.agents.errors import UserError
from qladder.workflow.launch.attempt import Attempt
from qladder.workflow.launch.executor import check_replays_fit
from qladder.workflow.launch.packing import detect_machine
from qladder.workflow.launch.scheduler import Job, Scheduler
from qladder.workflow.store.layout import Layout
from qladder.workflow.store.paths import RUNS_DIRECTORY
from qladder.workflow.study import Study


def train_many(study: Study, core_count: int | None, uses_gpu: bool) -> None:
    """Run the workflow's training jobs, as many at once as cores, RAM and GPU memory allow."""
    layout = Layout(study)
    layout.print_rescore_notice()
    check_replays_fit(layout, is_cluster=False)
    machine = detect_machine(study, core_count or len(os.sched_getaffinity(0)), uses_gpu)
    # Without a listed GPU, one slot still makes a job look for a GPU that torch cannot use.
    slot_count = machine.capacity.slot_count or int(uses_gpu)
    jobs = []
    for run_id in reversed(layout.missing_run_ids):
        spec = study.runs[run_id]
        spec.save(RUNS_DIRECTORY / run_id)
        request = machine.get_request(spec.config)
        arguments = (
            *("local", RUNS_DIRECTORY / run_id / "done", request.core_count, slot_count),
            *(request.gpu_memory_mb, machine.memory_mb_per_gpu, machine.has_server),
        )
        jobs.append(Job(run_id, request, arguments))
    total_count, finished_count = len(jobs), 0
    print(f"{study.name}: {total_count:,} of {len(study.runs):,} runs to train", flush=True)
    for run_id, outcome in Scheduler(machine.capacity, quiet=True).run_jobs(jobs):
        attempt = Attempt(RUNS_DIRECTORY / run_id)
        if outcome == "finished":
            finished_count += 1
            summary = f"score {attempt.directory.read_record()['score']:,.1f}"
        else:
            summary = f"{outcome}; see {attempt.log_path}"
        print(f"[{finished_count:,}/{total_count:,}] {study.runs[run_id]}: {summary}", flush=True)
    if finished_count < total_count:
        raise UserError(
            f"{total_count - finished_count:,} of {total_count:,} runs are not finished. "
            "`qladder status` shows why. Repeat the command to resume."
        )
