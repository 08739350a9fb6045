"""Comparable runs: agents by games by seeds, all scored under one protocol."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd

from qladder.agents.errors import UserError
from qladder.workflow.analysis.normalisation import BASELINE_SOURCES
from qladder.workflow.analysis.results import Results
from qladder.workflow.analysis.statistics import Array, Sample, pad_scores
from qladder.workflow.analysis.text import format_count, format_list, format_number, format_range
from qladder.workflow.experiment import MAIN_EXPERIMENT, Snapshot

SNAPSHOT_LABELS: dict[Snapshot, str] = {
    "final": "final score",
    "best": "best snapshot",
    "run_best": "each run's best",
}
# `run_best` is the most inflated by noise, and appears only beside papers that report it.
SUMMARY_SNAPSHOTS: tuple[Snapshot, ...] = ("final", "best")
MAX_POINT_COUNT = 250


def require_one_protocol(runs: pd.DataFrame, label_column: str = "agent") -> None:
    for field in ("protocol", "max_frames"):
        if runs[field].nunique() > 1:
            examples = runs.dropna(subset=field).drop_duplicates(field)
            values = [f"{row[field]} ({row[label_column]})" for row in examples.to_dict("records")]
            raise UserError(
                f"Runs scored with different `{field}` cannot be pooled: {format_list(values)}. "
                "Use one value, or analyse them separately."
            )


class Grid:
    def __init__(self, results: Results, runs: pd.DataFrame) -> None:
        require_one_protocol(runs)
        self.results = results
        self.runs = runs
        self.agents: list[str] = runs["agent"].unique().tolist()
        self.games: list[str] = runs["game"].unique().tolist()
        self._selections: dict[tuple, Grid] = {}

    @classmethod
    def from_main_runs(cls, results: Results) -> "Grid":
        return cls(results, results.runs[results.runs["experiment"] == MAIN_EXPERIMENT])

    def filter_runs(self, mask: pd.Series) -> "Grid":
        return self if mask.all() else Grid(self.results, self.runs[mask])

    def select_runs(self, **values: object) -> "Grid":
        """The runs whose columns equal `values`."""
        if (key := tuple(values.items())) not in self._selections:
            masks = [self.runs[column].to_numpy() == value for column, value in key]
            self._selections[key] = Grid(self.results, self.runs[np.all(masks, axis=0)])
        return self._selections[key]

    def select_common_games(self) -> "Grid":
        """The games that have baselines and runs of every agent."""
        agent_counts = self.runs.groupby("game")["agent"].transform("nunique")
        return self.filter_runs((agent_counts == len(self.agents)) & self.runs["human"].notna())

    def iterate_cells(self) -> Iterator[tuple[str, str, pd.DataFrame]]:
        """Each agent and game, with the runs of its seeds."""
        for agent, game, indices in self.list_cell_indices():
            yield agent, game, self.runs.take(indices)

    def list_cell_indices(self) -> list[tuple[str, str, list[int]]]:
        """Each agent and game, with the positions of its seeds in `runs`."""
        cells = defaultdict(list)
        keys = zip(self.runs["agent"].tolist(), self.runs["game"].tolist(), strict=True)
        for index, key in enumerate(keys):
            cells[key].append(index)
        return [(*key, indices) for key, indices in cells.items()]

    def build_sample(self, column: str) -> Sample:
        """`column` as [games, seeds] in sorted order, for a grid of one agent."""
        runs = self.runs.sort_values("seed", kind="stable")
        games = [indices for _, indices in sorted(runs.groupby("game").indices.items())]
        values, run_ids = runs[column].to_numpy(), runs["run"].to_numpy()
        scores = pad_scores([values[indices] for indices in games])
        if column != "best_hns":
            return Sample(scores)
        curves = [self.results.align_curves(run_ids[indices], "hns")[1] for indices in games]
        return Sample(scores, curves)

    def build_hns_sample(self, agent: str, snapshot: Snapshot) -> Sample:
        return self.select_runs(agent=agent).build_sample(f"{snapshot}_hns")

    def align_curves(self, runs: pd.DataFrame, column: str) -> tuple[Array, Array]:
        """Frames [points] and `column` [runs, points], downsampled for plotting."""
        return self.results.align_curves(runs["run"], column, MAX_POINT_COUNT)

    def align_hns_curves(self, agent: str) -> tuple[Array, dict[str, Array]]:
        """Frames [points], and the agent's HNS [seeds, points] by game."""
        runs = self.select_runs(agent=agent).runs
        frames, hns = self.align_curves(runs, "hns")
        games = runs["game"].to_numpy()
        return frames, {game: hns[games == game] for game in self.games}

    @cached_property
    def budgets(self) -> pd.Series:
        """By agent, the frames of its longest run."""
        return self.runs.groupby("agent")["frames"].max()

    @property
    def unit(self) -> str:
        """The meaning of a normalised score of 1."""
        is_stand_in = self.runs["stand_in"]
        if is_stand_in.all():
            return "optimal"
        return "human or optimal" if is_stand_in.any() else "human"

    def describe_normalisation(self) -> str:
        sentences = []
        if not self.runs["stand_in"].all():
            source = BASELINE_SOURCES[self.results.baselines]
            sentences.append(f"Atari scores are normalised by {source}.")
        if self.runs["stand_in"].any():
            sentences.append("Small tasks are normalised from random (0%) to optimal (100%) play.")
        return " ".join(sentences)

    def describe_protocol(self) -> str:
        protocol = " or ".join(self.runs["protocol"].fillna("protocol unstated").unique())
        caps = self.runs["max_frames"].dropna()
        return f"{protocol}, {format_number(caps.iloc[0])}-frame cap" if len(caps) else protocol

    def describe_scale(self, stand_in_label: str = "stand-in for Atari") -> str:
        """The games, seeds, budget and caveats that qualify any number from these runs."""
        runs, games = self.runs, self.games
        parts = [
            format_list(games) if len(games) <= 3 else format_count(len(games), "game"),
            format_count(runs.groupby(["agent", "game"]).size(), "seed"),
            f"{format_range(runs['frames'])} frames",
        ]
        for label, mask in (
            ("reduced settings", runs["reduced"]),
            (stand_in_label, runs["stand_in"]),
        ):
            if label and mask.any():
                parts.append(label if mask.all() else f"partly {label}")
        if not runs["stand_in"].all():
            parts.append(self.describe_protocol())
        if self.results.missing_runs:
            parts.append("partial results")
        return "; ".join(parts)
