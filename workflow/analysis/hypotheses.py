"""The claims that a study declares about its own agents."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from qladder.workflow.analysis import statistics
from qladder.workflow.analysis.claims import evaluate_difference
from qladder.workflow.analysis.grid import Grid
from qladder.workflow.analysis.labels import format_agent_name
from qladder.workflow.analysis.late_scores import LateScore
from qladder.workflow.analysis.results import Results
from qladder.workflow.analysis.summaries import STATISTIC_LABELS
from qladder.workflow.analysis.sweeps import rank_sweep
from qladder.workflow.analysis.text import format_list
from qladder.workflow.analysis.verdicts import NOT_RUN, Finding
from qladder.workflow.experiment import Claim

RANDOM_AGENT = "random"


class Hypothesis(NamedTuple):
    """An entry of study.json's `claims`."""

    better: str
    than: str
    games: Sequence[str] | None = None
    statistic: str | None = None

    @property
    def agents(self) -> list[str]:
        return [self.better] if self.than == RANDOM_AGENT else [self.better, self.than]

    @property
    def text(self) -> str:
        better, than, *_ = *(format_agent_name(a, self.agents) for a in self.agents), "random play"
        games = f" on {format_list(self.games)}" if self.games else ""
        statistic = f" ({STATISTIC_LABELS[self.statistic]})" if self.statistic else ""
        return f"{better} scores higher than {than}{games}{statistic}"

    def list_swept_entries(self, results: Results) -> list[str]:
        """The sides that name a whole sweep, and neither a point nor an unswept agent."""
        agents = set(results.runs["agent"])
        return [name for name in self.agents if name in results.sweeps and name not in agents]


def _describe_selection(results: Results, entries: Sequence[str]) -> str:
    rankings = filter(None, (rank_sweep(results, name) for name in entries))
    selections = [f"These seeds select {ranking.best_agent}." for ranking in rankings]
    advice = "For a verdict on fresh seeds, run: qladder confirm STUDY.yaml"
    return " ".join([*selections, advice])


def _select_score(results: Results, hypothesis: Hypothesis) -> LateScore | str:
    """The score that `hypothesis` compares, or the reason that there is none."""
    grid, games = Grid.from_main_runs(results), hypothesis.games or []
    grid = grid.filter_runs(grid.runs["agent"].isin(hypothesis.agents))
    grid = grid.filter_runs(grid.runs["game"].isin(games)) if games else grid
    for agent in hypothesis.agents:
        played_games = grid.select_runs(agent=agent).games
        missing_games = [game for game in games if game not in played_games]
        if missing_games or not played_games:
            return f"No run of {agent} on {format_list(missing_games) or 'any game'}"
    score = LateScore.from_grid(grid, hypothesis.statistic)
    if score and len(score.grid.games) >= len(games):
        if score.is_normalised or hypothesis.than != RANDOM_AGENT:
            return score
        return f"The score of random play on {grid.games[0]} is unknown"
    if raw_games := grid.runs.loc[grid.runs["human"].isna(), "game"].unique().tolist():
        return f"No baselines for {format_list(raw_games)}: make a claim for each of these `games`"
    return "The two agents have no game in common"


def evaluate_hypothesis(results: Results, claim: Claim, hypothesis: Hypothesis) -> Finding:
    """Test the difference in late scores. A sweep's own seeds never test its best point."""
    if entries := hypothesis.list_swept_entries(results):
        return Finding("", _describe_selection(results, entries), NOT_RUN)
    if isinstance(score := _select_score(results, hypothesis), str):
        return Finding("", score, NOT_RUN)
    scale = score.grid.describe_scale(stand_in_label="")
    if score.grid.runs["sweep"].notna().any():
        scale += "; a point of a sweep, so valid only if it was named before the sweep ran"
    return evaluate_difference(
        claim,
        score.grid,
        f"{score.label}, {hypothesis.better} minus {hypothesis.than}",
        score.column,
        [score.grid.select_runs(agent=agent) for agent in hypothesis.agents],
        scale=scale,
        statistic=statistics.STATISTICS[score.statistic],
        formatter=partial(score.format_value, sign="+"),
    )
