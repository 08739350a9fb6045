"""A study's tidy tables, each read once. docs/results.md specifies their columns."""

import json
from collections.abc import Hashable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from qladder.agents.errors import UserError
from qladder.workflow.analysis.formats import add_missing_columns, read_csv
from qladder.workflow.analysis.normalisation import (
    DEFAULT_BASELINES,
    load_baselines,
    normalise_scores,
)
from qladder.workflow.analysis.statistics import Array, Estimate

# The final fraction of training whose evaluations the late score averages.
LATE_FRACTION = 0.25
# Read as NaN if absent: imported scores lack most of them, and a study without runs the rest.
_OPTIONAL_COLUMNS = {
    "runs": """experiment agent preset game seed frames reduced changes stand_in random_score
        optimal_score protocol max_frames evaluation_epsilon trace_steps beta chooser versions
        sweep""",
    "evaluations": "truncated flagged arm value_estimate discounted_return",
}
_REPAIR_HINT = "Restore it, or run the study to regenerate its tables."


class Results:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        manifest = self._read_manifest()
        self.name: str = manifest["study"]
        self.fingerprint: str = manifest.get("fingerprint", "")
        self.missing_runs: list[str] = manifest.get("missing", [])
        self.notes: list[str] = manifest.get("notes", [])
        self.baselines: str = manifest.get("baselines", DEFAULT_BASELINES)
        self.declared_claims: list[dict[str, Any]] = manifest.get("claims") or []
        # None for a built-in study, whose report shows every paper's claims.
        self.requested_figures: list[str] | None = manifest.get("figures")
        # The swept keys of each swept entry.
        self.sweeps: dict[str, list[str]] = manifest.get("sweeps") or {}
        # Set for scores imported from other tools, which have no claims and no provenance.
        self.source_descriptions: list[str] = manifest.get("sources", [])
        self.is_imported = bool(self.source_descriptions)
        # Bootstrap estimates that both a table and a figure show.
        self.estimate_cache: dict[Hashable, dict[str, Estimate]] = {}
        self._column_cache: dict[str, np.ndarray] = {}

    def _require_file(self, name: str) -> Path:
        path = self.directory / name
        if not path.is_file():
            raise UserError(f"{path} is missing. {_REPAIR_HINT}")
        return path

    def _read_manifest(self) -> dict[str, Any]:
        path = self._require_file("study.json")
        try:
            manifest = json.loads(path.read_bytes())
        except ValueError as error:
            raise UserError(f"{path} is not valid JSON ({error}). {_REPAIR_HINT}") from None
        if not isinstance(manifest, dict) or "study" not in manifest:
            raise UserError(f"{path} has no key 'study'. {_REPAIR_HINT}")
        return manifest

    def has_table(self, name: str) -> bool:
        return (self.directory / f"{name}.csv").is_file()

    def read_table(self, name: str) -> pd.DataFrame:
        return add_missing_columns(self._load_table(name), _OPTIONAL_COLUMNS.get(name, "").split())

    def _load_table(self, name: str) -> pd.DataFrame:
        path = self._require_file(f"{name}.csv")
        try:
            return read_csv(path)
        except ValueError as error:
            reason = " ".join(str(error).split())
            raise UserError(f"{path} is not valid CSV ({reason}). {_REPAIR_HINT}") from None

    @cached_property
    def _runs_with_baselines(self) -> pd.DataFrame:
        """runs.csv, with the scores that normalise to 0 (`random`) and 1 (`human`)."""
        runs = self.read_table("runs").astype({"reduced": bool, "stand_in": bool, "sweep": "str"})
        # The published baselines hold only for a game's default mode and difficulty.
        is_variant = (
            runs["changes"].astype("str").str.contains(r'"atari\.(?:mode|difficulty)"', na=False)
        )
        baselines, games = load_baselines(self.baselines), runs["game"].mask(is_variant)
        return runs.assign(
            preset=runs["preset"].fillna(""),
            random=runs["random_score"].fillna(games.map(baselines["random"])).astype(float),
            human=runs["optimal_score"].fillna(games.map(baselines["human"])).astype(float),
        )

    @cached_property
    def evaluations(self) -> pd.DataFrame:
        """evaluations.csv sorted by run and frames, with the column `hns`."""
        rows = self.read_table("evaluations").sort_values(["run", "frames"], ignore_index=True)
        rows = rows.astype(dict.fromkeys(["score", "value_estimate", "discounted_return"], float))
        runs = self._runs_with_baselines.drop_duplicates("run").set_index("run")
        random, human = (rows["run"].map(runs[name]).astype(float) for name in ("random", "human"))
        return rows.assign(hns=normalise_scores(rows["score"], random, human))

    @cached_property
    def runs(self) -> pd.DataFrame:
        """runs.csv, with each run's late means, and its score and HNS at each `Snapshot`."""
        rows = self.evaluations
        by_run = rows.groupby("run")
        final = by_run.tail(1).set_index("run")
        run_best = rows.loc[by_run["score"].idxmax()].set_index("run")
        overestimates = rows["value_estimate"] - rows["discounted_return"]
        late = compute_late_means(rows.assign(overestimate=overestimates))
        columns = {
            "final": final["score"],
            "run_best": run_best["score"],
            "run_best_return": run_best["discounted_return"],
            "late_score": late["score"],
            "late_hns": late["hns"],
            "late_overestimate": late["overestimate"],
            "late_arm": late["arm"],
            "flagged": by_run["flagged"].sum(),
            "truncated": by_run["truncated"].sum(),
        }
        runs = self._runs_with_baselines.join(pd.DataFrame(columns), on="run")
        if unscored := runs.loc[runs["final"].isna(), "run"].tolist():
            raise UserError(
                f"{self.directory}: evaluations.csv has no score for run {unscored[0]}."
            )
        runs["best"] = self._compute_best_scores(runs)
        for snapshot in ("final", "best", "run_best"):
            runs[f"{snapshot}_hns"] = normalise_scores(
                runs[snapshot], runs["random"], runs["human"]
            )
        return runs.copy()  # consolidates the columns, which speeds up every selection of rows

    @cached_property
    def run_rows(self) -> list[dict]:
        """The rows of `runs`, each with its `index`."""
        return self.runs.reset_index().to_dict("records")

    def _compute_best_scores(self, runs: pd.DataFrame) -> Array:
        """Each run's score at the evaluation where the mean over its agent's seeds is highest."""
        best_scores, run_ids = np.full(len(runs), np.nan), runs["run"].to_numpy()
        for indices in runs.groupby(["experiment", "agent", "game"]).indices.values():
            _, scores = self.align_curves(run_ids[indices], "score")
            best_scores[indices] = scores[:, scores.mean(axis=0).argmax()]
        return best_scores

    @cached_property
    def end_arm_scores(self) -> pd.DataFrame:
        """By run, the late mean score of its `exploit` arm and of its `explore` arm."""
        scores = self.read_table("arms").pivot_table("score", ["run", "frames"], "role")
        return compute_late_means(scores.reindex(columns=["exploit", "explore"]).reset_index())

    @cached_property
    def _evaluation_indices(self) -> dict:
        return self.evaluations.groupby("run").indices

    def _get_evaluation_column(self, column: str) -> np.ndarray:
        if column not in self._column_cache:
            self._column_cache[column] = self.evaluations[column].to_numpy()
        return self._column_cache[column]

    def align_curves(
        self, run_ids: Iterable[Hashable], column: str, max_point_count: int | None = None
    ) -> tuple[Array, Array]:
        """Frames [points] and `column` [runs, points], interpolated over the range all cover."""
        frames, values = map(self._get_evaluation_column, ("frames", column))
        run_indices = [self._evaluation_indices[run_id] for run_id in run_ids]
        last = min(frames[indices[-1]] for indices in run_indices)
        first = min(last, max(frames[indices[0]] for indices in run_indices))
        # The frames are already sorted within each run, which a stable sort exploits.
        points = pd.unique(np.sort(frames[np.concatenate(run_indices)], kind="stable"))
        points = points[(first <= points) & (points <= last)]
        if max_point_count and len(points) > max_point_count:
            points = points[np.linspace(0, len(points) - 1, max_point_count).round().astype(int)]
        curves = [np.interp(points, frames[indices], values[indices]) for indices in run_indices]
        return points, np.array(curves)


def compute_late_means(rows: pd.DataFrame) -> pd.DataFrame:
    """By run, the mean of each column over the last `LATE_FRACTION` of training."""
    last_frames = rows.groupby("run")["frames"].transform("max")
    is_late = (rows["frames"] > (1 - LATE_FRACTION) * last_frames) | (rows["frames"] == last_frames)
    return rows[is_late].groupby("run").mean()
