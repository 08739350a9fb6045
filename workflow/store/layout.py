"""The files that Snakemake is to make for a study. Only `write_job_files` writes."""

import contextlib
import json
from functools import cached_property
from pathlib import Path
from typing import Any

from qladder.agents import files
from qladder.agents.config import compute_digest
from qladder.agents.errors import UserError
from qladder.agents.training.wandb_logger import check_wandb
from qladder.workflow.store.auxiliary import CachedTable
from qladder.workflow.store.completion import CompletionState
from qladder.workflow.store.manifest import MANIFEST_FILENAME
from qladder.workflow.store.paths import (
    AUXILIARY_DIRECTORY,
    PLANS_DIRECTORY,
    REPORTS_DIRECTORY,
    RESULTS_DIRECTORY,
    RUNS_DIRECTORY,
    get_marker_path,
)
from qladder.workflow.store.tables import COLUMNS, RESCORED_FILENAME
from qladder.workflow.store.transaction import archive_study_tables, check_ownership
from qladder.workflow.studies.spec import RunSpec
from qladder.workflow.study import Study

_PRINTED_TABLES = (
    *("summary", "summary_best", "per_game", "per_game_best"),
    *("per_game_published", "standings", "claims", "sweeps", "hyperparameters"),
    *("summary_rescored", "per_game_rescored"),
)
DERIVED_FILENAMES = [
    *("scores.csv", "methods.md", "methods.tex"),
    *(f"{name}.{suffix}" for name in _PRINTED_TABLES for suffix in ("csv", "md", "tex")),
]


class Layout(CompletionState):
    """The inputs and outputs of a study's jobs.

    Snakemake deletes a job's declared outputs before it runs and when it fails. So run directories
    and gathered tables are never declared: their jobs' only outputs are markers.
    """

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        self.tables, self.reports = RESULTS_DIRECTORY / study.name, REPORTS_DIRECTORY / study.name
        self.gathered = get_marker_path(study.name)

    @cached_property
    def plan(self) -> dict[str, Any]:
        """The gather job's input. In partial mode it omits the missing runs."""
        omitted_run_ids = set(self.missing_run_ids if self.partial else [])
        return {
            "study": self.study.name,
            "fingerprint": self.compute_fingerprint(list(omitted_run_ids)),
            "rows": [row for row in self.study.rows if row["run"] not in omitted_run_ids],
            "pieces": {
                name: table_id
                for name, table_id in self.auxiliary_table_ids.items()
                if omitted_run_ids.isdisjoint(self.study.auxiliary_tables[name].get("runs", []))
            },
            "missing": sorted(str(self.study.runs[run_id]) for run_id in omitted_run_ids),
            "rescore": {rescoring.recipe_id: rescoring.name for rescoring in self.rescorings},
            "retrain": self.retrain,
            "expected_tables": self.expected_tables,
            **self.report_options,
        }

    @cached_property
    def plan_file(self) -> Path:
        return PLANS_DIRECTORY / f"{compute_digest(self.plan)}.json"

    @property
    def figures(self) -> list[str]:
        return self.study.get_figure_names(self.plan["rows"], self.plan["pieces"])

    @cached_property
    def required_inputs(self) -> list[str]:
        """The gather job's input files. An archived result is among them only if it exists."""
        paths = {row["run"]: f"{RUNS_DIRECTORY}/{row['run']}/done" for row in self.plan["rows"]}
        paths |= {key: str(CachedTable(key).path) for key in self.plan["pieces"].values()}
        return [
            path
            for key, path in paths.items()
            if key not in self.archived_ids or Path(path).exists()
        ] + list(map(str, self.rescore_paths))

    @cached_property
    def is_gathered(self) -> bool:
        """Whether the tables are intact, are this plan's, and are those that gather last wrote."""
        tables, manifest = self.stored_tables, self.stored_tables.manifest
        return (
            manifest is not None
            and (manifest.study, manifest.fingerprint)
            == (self.study.name, self.plan["fingerprint"])
            and all(getattr(manifest, key) == value for key, value in self.report_options.items())
            and tables.directory == self.tables
            and not tables.faults
            and bool(manifest.checksum)
            and self.gathered.exists()
            and self.gathered.read_bytes() == manifest.checksum.encode()
            and all(Path(path).exists() for path in self.required_inputs)
        )

    def check_files(self) -> None:
        """Raise, before any training, the errors that gathering would raise afterwards."""
        filenames = [MANIFEST_FILENAME, *COLUMNS, *(f"{name}.csv" for name in self.plan["pieces"])]
        if self.rescorings:
            _ = self.rescore_paths  # raises if weights are missing
            filenames.append(RESCORED_FILENAME)
        if not self.stored_tables.exists:
            filenames += DERIVED_FILENAMES
        check_ownership(self.stored_tables, filenames)
        page = self.reports / "index.html"
        if page.is_file() and b"<title>qladder: " not in page.read_bytes():
            raise UserError(
                f"{page} is not a qladder report and would be replaced. "
                "Move it, or give the study another name."
            )
        for table in map(CachedTable, self.plan["pieces"].values()):
            if table.path.exists():
                table.find_intact_copy(self.sources)

    def write_job_files(self) -> None:
        if (project := self.study.get_option("wandb")) and self.missing_run_ids:
            check_wandb(project)
        for directory in (PLANS_DIRECTORY, AUXILIARY_DIRECTORY):
            with files.report_write_errors(directory):
                directory.mkdir(parents=True, exist_ok=True)
        if not self.is_gathered:
            self.gathered.unlink(missing_ok=True)
        files.write_atomic(self.plan_file, json.dumps(self.plan))
        if self.retrain:
            archive_study_tables(self.study.name)
        for name, table_id in self.auxiliary_table_ids.items():
            table = CachedTable(table_id)
            files.write_atomic(table.recipe_path, json.dumps(self.study.auxiliary_tables[name]))
            if not table.path.exists():
                table.checksum_path.unlink(missing_ok=True)
        for rescoring in self.rescorings:
            recipe_path = CachedTable(rescoring.recipe_id).recipe_path
            files.write_atomic(recipe_path, json.dumps(rescoring.settings))
        for run_id, spec in self.study.runs.items():
            directory = RUNS_DIRECTORY / run_id
            if (
                run_id not in self.archived_ids
                or run_id in self.saliency_run_ids
                or directory.exists()
            ):
                with contextlib.suppress(UserError):
                    if RunSpec.load(directory).job_options == spec.job_options:
                        continue
                spec.save(directory)

    def describe_missing_runs(self) -> str:
        """The runs that a failed workflow left unfinished, or an empty string."""
        lines = [
            f"  {self.study.runs[run_id]}: {RUNS_DIRECTORY / run_id}"
            for run_id in CompletionState(self.study).missing_run_ids
        ]
        if not lines:
            return ""
        heading = (
            f"{len(lines)} of {len(self.study.runs)} runs are missing, so nothing was aggregated:"
        )
        advice = (
            "`qladder status` shows why. Repeat the command to continue, "
            "or add `--config partial=true` to report without them."
        )
        return "\n".join([heading, *lines, advice])
