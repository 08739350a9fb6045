"""Training one run: the implementation of `qladder train` and of `qladder.train`."""

from dataclasses import dataclass
from pathlib import Path

from qladder.agents.errors import UserError
from qladder.agents.presets import Settings
from qladder.agents.replay.memory import check_replay_fits
from qladder.agents.training.record import RunDirectory
from qladder.workflow.store.paths import RUNS_DIRECTORY
from qladder.workflow.studies.study_file import find_study
from qladder.workflow.study import Study


@dataclass(frozen=True)
class TrainingRequest:
    agent: str
    game: str
    seed: int
    study: str | None
    settings: Settings
    output_directory: Path | None
    device: str
    threads: int | None
    workers: int | None
    checkpoint_seconds: float
    memory_gb: float | None
    interactive: bool = False
    keep_checkpoint: bool = False
    wandb_project: str | None = None


def add_setting(settings: Settings, key: str, value: object) -> None:
    if key in settings:
        raise UserError(f"{key} is given twice: as {settings[key]} and as {value}. Remove one.")
    settings[key] = value


def train_single_run(request: TrainingRequest) -> Path:
    """Start or resume the run, print its score, and return its directory."""
    for key in request.settings.keys() & {"game", "seed"}:
        raise UserError(f"{key} is an argument of train, and cannot be given as a setting.")
    study = Study.load([find_study(request.study)]) if request.study else Study("none", [])
    spec = study.find_single(request.agent, request.game, request.seed, request.settings)
    path = request.output_directory or RUNS_DIRECTORY / spec.name
    if not RunDirectory(path).read_record():  # a stored run always opens
        study.check_single(request.agent, spec, request.settings)
    check_replay_fits(spec.config, request.memory_gb or study.get_option("memory_gb"))

    from qladder.agents.training import run  # imports torch, so only for valid input

    options = run.Options(
        device=request.device,
        threads=request.threads,
        workers=request.workers,
        checkpoint_seconds=request.checkpoint_seconds,
        interactive=request.interactive,
        keep_checkpoint=request.keep_checkpoint or bool(study.get_option("keep_checkpoint")),
        wandb_project=request.wandb_project or study.get_option("wandb"),
    )
    record = run.train(spec.config, path, options, spec.agent, bool(spec.changes))
    print(f"{spec}: score {record['score']:,.1f} after {record['frames']:,} frames, in {path}")
    return path
