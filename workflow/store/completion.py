"""Which of a study's runs and auxiliary tables exist. Reads files and writes none."""

import itertools
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

from qladder.agents.config import compute_digest
from qladder.agents.errors import UserError
from qladder.agents.presets import check_run_learns
from qladder.agents.training.continuation import find_predecessor
from qladder.agents.training.record import RunDirectory
from qladder.workflow.store.auxiliary import CachedTable
from qladder.workflow.store.consistency import compute_row_counts
from qladder.workflow.store.paths import RUNS_DIRECTORY
from qladder.workflow.store.rescoring import describe_avoidable_training, get_result_path
from qladder.workflow.store.tables import COLUMNS, TableSet, open_archived_tables, open_study_tables
from qladder.workflow.study import Study


def _is_finished(run_id: str) -> bool:
    return RunDirectory(RUNS_DIRECTORY / run_id).is_finished


class CompletionState:
    def __init__(self, study: Study) -> None:
        self.study = study
        self.partial = bool(study.get_option("partial"))
        self.retrain = bool(study.get_option("retrain"))
        # The keys of study.json that only the report reads. They are outside the fingerprint.
        self.report_options = {
            "claims": study.claims,
            "figures": None if study.is_built_in else list(study.requested_figures),
            "sweeps": study.sweeps,
        }
        self.rescorings = study.rescorings
        recipes = study.auxiliary_tables
        self.auxiliary_table_ids = {
            name: f"{name}-{compute_digest(recipe)}" for name, recipe in recipes.items()
        }
        self.saliency_run_ids: list[str] = recipes.get("saliency", {}).get("runs", [])

    def compute_fingerprint(self, omitted_run_ids: list[str]) -> str:
        return compute_digest([self.study.fingerprint, sorted(omitted_run_ids)])

    @cached_property
    def expected_tables(self) -> dict[str, Any]:
        """What tables without checksums are checked against. Empty if there are none."""
        table_sets = [open_study_tables(self.study.name), *open_archived_tables()]
        if all(not tables.manifest or tables.manifest.sha256 for tables in table_sets):
            return {}
        return {
            "fingerprint": self.compute_fingerprint([]),
            "pieces": self.auxiliary_table_ids,
            "row_counts": {
                run_id: compute_row_counts(spec.config) for run_id, spec in self.study.runs.items()
            },
        }

    @cached_property
    def stored_tables(self) -> TableSet:
        return open_study_tables(self.study.name, self.expected_tables)

    @cached_property
    def sources(self) -> list[TableSet]:
        """The tables that substitute for absent run directories."""
        if self.retrain:
            return []
        return [self.stored_tables, *open_archived_tables(self.expected_tables)]

    @cached_property
    def archived_ids(self) -> set[str]:
        """Runs and auxiliary tables that verified tables hold, which need not be computed again.

        Raises `UserError` if a damaged table is the only record of a run that the study needs.
        """
        archived_ids: set[str] = set()
        for tables in self.sources:
            archived_ids.update(tables.verified_run_ids, tables.verified_auxiliary_paths)
        for tables in self.sources:
            self._check_recoverable(tables, archived_ids)
        return archived_ids

    @cached_property
    def run_directory_names(self) -> set[str]:
        """One listing, which saves probing the files of each run that has no directory."""
        return {path.name for path in RUNS_DIRECTORY.glob("*")}

    @cached_property
    def missing_run_ids(self) -> list[str]:
        """Raises `UserError` if one of them cannot learn or continue, or ignores a setting."""
        run_ids = [
            run_id
            for run_id in self.study.runs
            if run_id not in self.archived_ids
            and not (run_id in self.run_directory_names and _is_finished(run_id))
        ]
        for run_id in [] if self.partial else run_ids:
            spec = self.study.runs[run_id]
            try:
                check_run_learns(spec.config)
                if spec.keep_checkpoint:
                    find_predecessor(spec.config, RUNS_DIRECTORY / run_id, True)
            except UserError as error:
                raise UserError(f"{spec}: {error}") from None
        if not self.partial:
            self.study.check_settings_are_read(set(run_ids))
        return run_ids

    @cached_property
    def missing_run_id_set(self) -> set[str]:
        return set(self.missing_run_ids)

    @cached_property
    def rescore_paths(self) -> list[Path]:
        """The files of the `rescore` results, except those that only verified tables can supply.

        Raises `UserError` if a result is not stored and its run has no weights.
        """
        paths, unscorable_ids = [], {}
        run_ids = dict.fromkeys(spec.name for spec in self.study.main_runs)
        for rescoring, run_id in itertools.product(self.rescorings, run_ids):
            path = get_result_path(run_id, rescoring.recipe_id)
            key = run_id, rescoring.recipe_id
            if run_id in self.missing_run_id_set:
                paths += [] if self.partial else [path]
            elif path.exists() or (weights_path := RunDirectory(path.parent).last).exists():
                paths.append(path)
            elif not any(key in tables.verified_rescores for tables in self.sources):
                unscorable_ids[run_id] = weights_path
        for run_id, weights_path in unscorable_ids.items():
            raise UserError(
                f"rescore needs the final weights of {len(unscorable_ids):,} run(s) that have "
                f"none, such as {weights_path} ({self.study.runs[run_id]}). Restore them, remove "
                "`rescore`, or train runs without a directory again with `--config retrain=true`."
            )
        return paths

    def print_rescore_notice(self) -> None:
        """Tell a user who changed only scoring settings that training is avoidable."""
        if self.stored_tables.manifest and not (self.partial or self.retrain):
            specs = [spec for spec in self.study.main_runs if spec.name not in self.archived_ids]
            specs = [spec for spec in specs if not (RUNS_DIRECTORY / spec.name / "done").exists()]
            if notice := describe_avoidable_training(specs, self.stored_tables):
                print(f"qladder: {notice}", file=sys.stderr)

    def _check_recoverable(self, tables: TableSet, archived_ids: set[str]) -> None:
        run_ids = set()
        if fault := tables.describe_fault(COLUMNS):
            # With both files damaged, nothing tells which runs the tables held.
            is_unknown = tables is self.stored_tables and all(
                filename in tables.faults for filename in ("runs.csv", "evaluations.csv")
            )
            run_ids = self.study.runs.keys() - archived_ids
            run_ids &= run_ids if is_unknown else tables.listed_run_ids
        saliency_id = self.auxiliary_table_ids.get("saliency")
        if (
            saliency_id
            and saliency_id not in archived_ids
            and (not tables.manifest or saliency_id in tables.manifest.pieces.values())
            and (saliency_fault := tables.describe_fault(["saliency.csv"]))
            and not CachedTable(saliency_id).path.exists()
        ):
            fault = fault or saliency_fault
            run_ids.update(tables.listed_run_ids.intersection(self.saliency_run_ids))
        if lost_count := sum(not _is_finished(run_id) for run_id in run_ids):
            raise UserError(
                f"{fault}, and {lost_count} run(s) have no directory to rebuild it from. Restore "
                "the file (with `git restore`, if it is committed), or add `--config retrain=true` "
                "to train them again."
            )
