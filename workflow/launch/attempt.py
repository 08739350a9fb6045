"""One training job, local or submitted to SLURM, with its log and error file."""

import contextlib
import faulthandler
import math
import os
import platform
import sys
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from qladder.agents import files
from qladder.agents.errors import DeviceServerError, StoppedError, UserError
from qladder.agents.locks import is_training
from qladder.agents.training.record import RunDirectory
from qladder.workflow.launch import gpu_slots, resources, slurm
from qladder.workflow.launch.packs import Pack
from qladder.workflow.studies.spec import RunSpec

MAX_SERVER_RESTARTS = 2
# With "cpu", runs use the server on a host whose GPUs are simulated.
SERVER_DEVICE_VARIABLE = "QLADDER_SERVER_DEVICE"


def _get_allocated_device(spec: RunSpec) -> str:
    """For a long run, "auto" would accept a node whose allocated GPU the driver does not list."""
    return "cuda" if spec.config.is_long_run else "auto"


class Attempt:
    def __init__(self, path: Path) -> None:
        self.directory = RunDirectory(path)
        self.log_path, self.error_path = path / "train.log", path / "error.txt"

    def run_locally(
        self,
        thread_count: int,
        slot_count: int,
        has_server: bool = False,
        reservation: gpu_slots.Reservation | None = None,
    ) -> None:
        """Train on this host. `slot_count=0` selects the CPU."""
        with self._log_outcome(f"on {platform.node()}"):
            self._wait_for_other_trainer(math.inf)
            if self._needs_training():
                spec = RunSpec.load(self.directory.path)
                lock_directory = self.directory.path.with_name("slots")
                with gpu_slots.acquire_gpu(slot_count, lock_directory, reservation) as gpu_id:
                    if gpu_id:
                        self.write_log(f"acquired GPU {gpu_id}")
                    if has_server and gpu_id and resources.is_packable(spec.config):
                        self._train_in_server(spec, "auto", server_directory=lock_directory)
                    else:
                        self._train(spec, "auto" if slot_count else "cpu", thread_count)

    def run_submitted(self, thread_count: int, gpu_count: int) -> None:
        """Train inside a SLURM job, and requeue it if the run does not finish by the deadline."""
        with self._log_outcome(f"on {platform.node()} as SLURM job {slurm.get_job_id()}"):
            deadline = slurm.get_deadline()
            try:
                self._wait_for_other_trainer(deadline)
                if self._needs_training():
                    spec = RunSpec.load(self.directory.path)
                    device = _get_allocated_device(spec) if gpu_count else "cpu"
                    self._train(spec, device, thread_count, deadline=deadline)
            except StoppedError:
                if time.time() >= deadline:
                    self.write_log("requeueing before the time limit")
                    slurm.requeue_job()
                raise

    def run_in_pack(self, pack: Pack, deadline: float) -> None:
        """Train beside the pack's other runs. The parent process requeues their SLURM job."""
        job_id = slurm.get_job_id()
        log_path = slurm.get_pack_log_path(pack, job_id)
        with self._log_outcome(f"on {platform.node()} as SLURM job {job_id} (log: {log_path})"):
            self._wait_for_other_trainer(deadline)
            if self._needs_training():
                spec = RunSpec.load(self.directory.path)
                # One server for each pack: jobs on one node can all call their GPU 0.
                settings = {"server_directory": pack.path, "deadline": deadline}
                self._train_in_server(spec, _get_allocated_device(spec), **settings)

    def write_log(self, message: str) -> None:
        # If the disk is full, the next write of a result reports it.
        with contextlib.suppress(OSError), self.log_path.open("a") as log:
            print(time.strftime("%F %T"), message.rstrip(), file=log)

    def _wait_for_other_trainer(self, deadline: float) -> None:
        """A job of a killed Snakemake may still hold the run's lock."""
        path = self.directory.path
        if is_training(path):
            print(f"Waiting for the process that is training {path}", file=sys.stderr)
        while is_training(path):
            if time.time() >= deadline:
                raise StoppedError(self.directory.read_record().get("frames", 0))
            time.sleep(1)

    def _needs_training(self) -> bool:
        """Raise `UserError` if the run is finished but damaged, so that it is not marked done."""
        if not self.directory.is_finished or self.directory.has_unneeded_checkpoint:
            return True
        self.directory.verify()
        return False

    def _train_in_server(self, spec: RunSpec, device: str, **settings: Any) -> None:
        """If the device server exits, start another and resume from the checkpoint."""
        device = os.environ.get(SERVER_DEVICE_VARIABLE, device)
        for remaining_restarts in reversed(range(MAX_SERVER_RESTARTS + 1)):
            try:
                return self._train(spec, device, 1, **settings)
            except DeviceServerError as error:
                if not remaining_restarts:
                    from qladder.agents.training.hardware import find_device

                    find_device(device)  # raises with the cause if the GPU is unusable
                    raise
                self.write_log(str(error))

    def _train(self, spec: RunSpec, device: str, thread_count: int, **settings: Any) -> None:
        from qladder.agents.training import run

        thread_count = thread_count if spec.config.is_long_run else 1
        settings |= {"keep_checkpoint": spec.keep_checkpoint, "wandb_project": spec.wandb_project}
        options = run.Options(device, default_threads=thread_count, wait=True, **settings)
        run.train(spec.config, self.directory.path, options, spec.agent, bool(spec.changes))

    @contextlib.contextmanager
    def _log_outcome(self, location: str) -> Iterator[None]:
        self.error_path.unlink(missing_ok=True)
        self.write_log(f"started {location}")
        with self.log_path.open("a") as log:
            faulthandler.enable(log)
            try:
                yield
            except StoppedError as error:
                self.write_log(str(error))
                raise
            except Exception as error:
                self.write_log(traceback.format_exc())
                message = str(error) if isinstance(error, UserError) else repr(error)
                with contextlib.suppress(UserError):
                    files.write_atomic(self.error_path, message)
                raise
            finally:
                faulthandler.disable()
        self.write_log("finished")
