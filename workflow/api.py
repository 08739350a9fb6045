"""The Python API that `qladder` exports. docs/python-api.md is its manual."""

import contextlib
import io
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

import pandas as pd
from pydantic import TypeAdapter, ValidationError

from qladder.agents.config_types import NonNegativeInt, PositiveFloat, PositiveInt
from qladder.agents.errors import UserError, make_unknown_name_error
from qladder.agents.presets import flatten_settings
from qladder.agents.training.record import Record, RunDirectory
from qladder.workflow.analysis.formats import read_csv
from qladder.workflow.single_run import TrainingRequest, add_setting
from qladder.workflow.store.manifest import MANIFEST_FILENAME
from qladder.workflow.store.paths import RESULTS_DIRECTORY
from qladder.workflow.store.tables import TableSet, open_study_tables
from qladder.workflow.training_process import train_in_child_process

if TYPE_CHECKING:
    import gymnasium as gym

    from qladder.agents.training.policy import Policy

PathLike = str | os.PathLike[str]


class Run:
    """A run directory. Each file is verified against run.json whenever it is read."""

    def __init__(self, path: PathLike, allow_plugins: bool = False) -> None:
        self._directory, self._allow_plugins = RunDirectory(Path(path).absolute()), allow_plugins
        self.path = self._directory.path
        self.config = self._directory.read_config()

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def record(self) -> Record:
        """The content of run.json."""
        return self._directory.read_record()

    @property
    def evaluations(self) -> pd.DataFrame:
        """evaluations.csv: one row per evaluation episode."""
        return self._read_table(self._directory.evaluations)

    @property
    def metrics(self) -> pd.DataFrame:
        """metrics.csv: `frames`, `name` and `value`. Empty for a run of version 0.1.0."""
        if self._directory.metrics not in self._directory.list_result_files(self.record):
            return pd.DataFrame(columns=["frames", "name", "value"])
        return self._read_table(self._directory.metrics)

    @cached_property
    def policy(self) -> "Policy":
        """The policy of the last weights, with the run's evaluation settings."""
        return self.load_policy()

    def load_policy(
        self,
        weights: Literal["last", "best"] = "last",
        *,
        epsilon: float | None = None,
        arm: int | None = None,
        seed: int | None = None,
    ) -> "Policy":
        from qladder.agents.training.policy import Policy
        from qladder.agents.training.saved import SavedAgent

        settings = {"evaluation.epsilon": epsilon, "evaluation.arm": arm, "seed": seed}
        overrides = {key: value for key, value in settings.items() if value is not None}
        overrides["evaluation.envs"] = 1
        with (
            _restore_search_path(),
            SavedAgent(self.path, weights, overrides, self._allow_plugins) as saved_agent,
        ):
            return Policy(saved_agent)

    def make_env(self) -> "gym.Env":
        """Return a new evaluation environment with the spaces that the policy expects."""
        from qladder.agents.training.policy import make_policy_env
        from qladder.agents.training.saved import check_plugins_allowed

        check_plugins_allowed(self.config, self._allow_plugins)
        with _restore_search_path():
            return make_policy_env(self.config)

    def verify(self) -> None:
        """Raise `UserError` if any result file is missing or damaged."""
        self._directory.verify()

    def _read_table(self, path: Path) -> pd.DataFrame:
        return pd.read_csv(io.BytesIO(self._directory.read_file(path)))


class StudyResults:
    """A study's verified tables. `results["scores"]` and `results.scores` are the same table."""

    def __init__(self, tables: TableSet) -> None:
        tables.verify()
        assert tables.manifest
        filenames = (MANIFEST_FILENAME, *tables.manifest.filenames)
        self._contents = {filename: tables.read_bytes(filename) for filename in filenames}
        self._gathered_tables = self._parse_tables(include_derived=False)

    def __getitem__(self, name: str) -> pd.DataFrame:
        tables = self._gathered_tables if name in self._gathered_tables else self._all_tables
        if name not in tables:
            raise KeyError(str(make_unknown_name_error("table", name, tables)))
        return tables[name]

    def __getattr__(self, name: str) -> pd.DataFrame:
        if name.startswith("_"):
            raise AttributeError(name)
        try:
            return self[name]
        except KeyError as error:
            raise AttributeError(*error.args) from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._all_tables)

    @cached_property
    def _all_tables(self) -> dict[str, pd.DataFrame]:
        return self._parse_tables(include_derived=True) | self._gathered_tables

    def _parse_tables(self, include_derived: bool) -> dict[str, pd.DataFrame]:
        """Derived tables are recomputed, because their stored files have no checksums."""
        with tempfile.TemporaryDirectory() as directory:
            for filename, content in self._contents.items():
                Path(directory, filename).write_bytes(content)
            if include_derived:
                from qladder.workflow.report import derive_tables

                derive_tables(Path(directory))
            return {path.stem: read_csv(path) for path in sorted(Path(directory).glob("*.csv"))}


class CompareOptions(TypedDict, total=False):
    partial: bool
    baselines: str
    agent: str | None
    game: str | None
    protocol: str | None
    frames: int | str | None
    frames_per_step: int | None
    decimal: str | None
    columns: Mapping[str, str | Sequence[str]]
    ignore_columns: str | Sequence[str]
    restarts: str | None


def train(
    agent: str,
    game: str,
    *,
    frames: int | str | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    study: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    threads: int | None = None,
    workers: int | None = None,
    checkpoint_seconds: float = 600,
    memory_gb: float | None = None,
    keep_checkpoint: bool = False,
    wandb: str | None = None,
) -> Run:
    """Train or resume a run, as `qladder train` does, in a child process."""
    overrides = flatten_settings(settings or {})
    if frames is not None:
        add_setting(overrides, "frames", frames)
    request = TrainingRequest(
        agent=agent,
        game=game,
        seed=seed,
        study=None if study is None else os.fspath(study),
        settings=overrides,
        output_directory=None if out is None else Path(out),
        device=str(device),
        threads=_validate_argument("threads", threads, PositiveInt),
        workers=_validate_argument("workers", workers, NonNegativeInt),
        checkpoint_seconds=_validate_argument(
            "checkpoint_seconds", checkpoint_seconds, PositiveFloat
        ),
        memory_gb=_validate_argument("memory_gb", memory_gb, PositiveFloat),
        interactive=sys.stderr.isatty() or "ipykernel" in sys.modules,
        keep_checkpoint=_validate_argument("keep_checkpoint", keep_checkpoint, bool),
        wandb_project=_validate_argument("wandb", wandb, str),
    )
    working_directory = Path.cwd()
    return Run(working_directory / train_in_child_process(request), allow_plugins=True)


def load(path: PathLike, *, allow_plugins: bool = False) -> Run:
    """Open a run directory. Its plug-ins are imported only with `allow_plugins`."""
    return Run(path, allow_plugins)


def load_results(study: PathLike) -> StudyResults:
    """Open a study's tables, given its name or their directory."""
    is_name = Path(study).name == os.fspath(study)
    tables = open_study_tables(os.fspath(study)) if is_name else None
    if not (tables and tables.exists):
        tables = TableSet(Path(study))
    if not tables.exists:
        directory = RESULTS_DIRECTORY / study if is_name else study
        raise UserError(
            f"{directory} has no {MANIFEST_FILENAME}. Run the study to make its tables."
        )
    return StudyResults(tables)


def compare(
    scores: pd.DataFrame | PathLike | Sequence[PathLike],
    out: PathLike,
    **options: Unpack[CompareOptions],
) -> Path:
    """Write statistics and figures, as `qladder compare` does. Return the report's path."""
    from qladder.workflow import compare as command

    arguments: dict[str, Any] = dict(options)
    for name in arguments.keys() & {"frames", "frames_per_step"}:
        arguments[name] = _validate_argument(name, arguments[name], PositiveInt)
    columns = options.get("columns", {})
    arguments["columns"] = {role: _make_list(names) for role, names in columns.items()}
    arguments["ignore_columns"] = _make_list(options.get("ignore_columns", ()))
    inputs = scores if isinstance(scores, pd.DataFrame) else list(map(Path, _make_list(scores)))
    with _restore_search_path():
        command.compare(inputs, Path(out), **arguments)
    return Path(out, "index.html")


def _make_list(values: Any) -> list[Any]:
    return [values] if isinstance(values, str | os.PathLike) else list(values)


def _validate_argument(name: str, value: object, annotation: Any) -> Any:
    try:
        return None if value is None else TypeAdapter(annotation).validate_python(value)
    except ValidationError as error:
        raise UserError(f"Bad value {value!r} for {name}: {error.errors()[0]['msg']}.") from None


@contextlib.contextmanager
def _restore_search_path() -> Iterator[None]:
    """Loading a plug-in appends the working directory to `sys.path`."""
    entry = str(Path.cwd())
    was_present = entry in sys.path
    try:
        yield
    finally:
        if not was_present and entry in sys.path:
            sys.path.remove(entry)
