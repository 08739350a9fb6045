"""The points of each swept entry, ranked by late score."""

from typing import NamedTuple

import pandas as pd

from qladder.workflow.analysis.formats import Table
from qladder.workflow.analysis.grid import Grid
from qladder.workflow.analysis.labels import format_agent_name, format_setting_value
from qladder.workflow.analysis.late_scores import LATE_SCORE_DEFINITION, LateScore
from qladder.workflow.analysis.results import Results
from qladder.workflow.analysis.statistics import Estimate
from qladder.workflow.analysis.text import format_setting


class Ranking(NamedTuple):
    """`points` has a row of sweeps.csv for each point of the entry `name`, the best first."""

    name: str
    keys: list[str]
    score: LateScore
    points: pd.DataFrame

    @property
    def best_agent(self) -> str:
        return self.points["agent"].iloc[0]


def rank_sweep(results: Results, name: str) -> Ranking | None:
    """None if the entry has no runs, or its games cannot be aggregated. Ties keep their order."""
    if not (score := LateScore.from_grid(Grid.from_main_runs(results).select_runs(sweep=name))):
        return None
    keys, rows = results.sweeps[name], []
    for agent in score.grid.agents:
        point_grid = score.grid.select_runs(agent=agent)
        rows.append(
            {"sweep": name, "agent": agent, **point_grid.runs[keys].iloc[0]}
            | {"seeds": point_grid.runs.groupby("game").size().min(), "statistic": score.statistic}
            | score.estimate_score(point_grid)._asdict()
        )
    points = pd.DataFrame(rows).sort_values("value", ascending=False, kind="stable")
    points.insert(1, "rank", range(1, len(points) + 1))
    return Ranking(name, keys, score, points.reset_index(drop=True))


def rank_sweeps(results: Results) -> list[Ranking]:
    return [ranking for name in results.sweeps if (ranking := rank_sweep(results, name))]


def _format_points(ranking: Ranking) -> pd.DataFrame:
    points, scores = ranking.points, []
    for estimate in points[list(Estimate._fields)].itertuples(index=False):
        value, low, high = map(ranking.score.format_value, estimate)
        scores.append(value if pd.isna(estimate.low) else f"{value} ({low} to {high})")
    return pd.DataFrame(
        {"Sweep": format_agent_name(ranking.name), "Rank": points["rank"].astype(str)}
        | {key: points[key].map(format_setting).map(format_setting_value) for key in ranking.keys}
        | {"Seeds": points["seeds"].astype(str), "Late score": scores}
    )


def _concatenate(parts: list[pd.DataFrame], last_columns: list[str]) -> pd.DataFrame:
    """The parts' rows, with the swept keys of all parts before `last_columns`."""
    table = pd.concat(parts, ignore_index=True)
    return table[[*table.columns.drop(last_columns), *last_columns]]


def build_sweep_tables(results: Results) -> list[Table]:
    """The table `sweeps`, if any entry is ranked."""
    if not (rankings := rank_sweeps(results)):
        return []
    scales = " ".join(
        f"{format_agent_name(ranking.name)}: {ranking.score.label}; "
        f"{ranking.score.grid.describe_scale(stand_in_label='')}."
        for ranking in rankings
    )
    note = (
        f"{scales} {LATE_SCORE_DEFINITION} Brackets give 95% intervals. Selection inflates the "
        "score of the first rank: expect less on fresh seeds."
    )
    data = _concatenate([r.points for r in rankings], ["seeds", "statistic", *Estimate._fields])
    formatted = _concatenate(list(map(_format_points, rankings)), ["Seeds", "Late score"])
    title = "Ranking of the swept settings"
    return [Table("sweeps", title, note, data, formatted.fillna(""), key_column_count=2)]
