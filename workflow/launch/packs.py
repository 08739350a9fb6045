"""The directory of a pack: the runs that one SLURM job trains on one GPU."""

import json
from collections.abc import Sequence

from qladder.agents import files
from qladder.agents.config import compute_digest
from qladder.agents.errors import UserError
from qladder.agents.training.record import RunDirectory
from qladder.workflow.store.paths import RUNS_DIRECTORY

PACKS_DIRECTORY = RUNS_DIRECTORY / "packs"


class Pack:
    """Named by the hash of its runs, so a later launch cannot change a queued job's runs."""

    def __init__(self, pack_id: str) -> None:
        self.pack_id, self.path = pack_id, PACKS_DIRECTORY / pack_id
        self.marker_path, self.runs_path = self.path / "done", self.path / "runs.json"

    @classmethod
    def from_run_ids(cls, run_ids: Sequence[str]) -> "Pack":
        """Skip a name that is marked done: its runs have been deleted since."""
        pack = cls(compute_digest(sorted(run_ids)))
        while pack.marker_path.exists():
            pack = cls(compute_digest(pack.pack_id))
        return pack

    def write_run_ids(self, run_ids: Sequence[str]) -> None:
        with files.report_write_errors(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
        files.write_atomic(self.runs_path, json.dumps(run_ids))

    def read_run_ids(self) -> list[str]:
        try:
            return json.loads(self.runs_path.read_bytes())
        except (OSError, ValueError):
            raise UserError(
                f"{self.runs_path} is missing or corrupt. Start the study again, which rewrites it."
            ) from None

    def list_unfinished_run_ids(self) -> list[str]:
        return [run_id for run_id in self.read_run_ids() if not is_marked_done(run_id)]

    def record_failure(self, job_id: str, run_id: str) -> None:
        (self.path / f"{job_id}.{run_id}.failed").touch()

    def list_active_run_ids(self, job_id: str) -> list[str]:
        """The unfinished runs, without those that failed in this job: a requeue skips them."""
        return [
            run_id
            for run_id in self.list_unfinished_run_ids()
            if not (self.path / f"{job_id}.{run_id}.failed").exists()
        ]


def is_marked_done(run_id: str) -> bool:
    directory = RunDirectory(RUNS_DIRECTORY / run_id)
    try:
        return (directory.path / "done").exists() and directory.is_finished
    except UserError:  # the run's own process reports the damaged record
        return False
