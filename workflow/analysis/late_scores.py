"""The one number by which a study's own claims and sweeps compare agents."""

from typing import NamedTuple, Self

from qladder.workflow.analysis import statistics
from qladder.workflow.analysis.grid import Grid
from qladder.workflow.analysis.statistics import Estimate
from qladder.workflow.analysis.summaries import STATISTIC_LABELS
from qladder.workflow.analysis.verdicts import estimate_contrast

LATE_SCORE_DEFINITION = (
    "A late score is a run's mean score over the evaluations in the last quarter of training."
)
# With fewer games, the median over games is their mean.
_MIN_GAMES_FOR_MEDIAN = 3


class LateScore(NamedTuple):
    """A key of `STATISTICS`, applied to the late scores of the games of `grid`."""

    grid: Grid
    statistic: str
    is_normalised: bool

    @classmethod
    def from_grid(cls, grid: Grid, statistic: str | None = None) -> Self | None:
        """Over the common games that have baselines, or else raw if `grid` has one game."""
        common_grid = grid.select_common_games()
        if not common_grid.games and len(grid.games) != 1:
            return None
        default = "median" if len(common_grid.games) >= _MIN_GAMES_FOR_MEDIAN else "mean"
        is_normalised = bool(common_grid.games)
        return cls(common_grid if is_normalised else grid, statistic or default, is_normalised)

    @property
    def column(self) -> str:
        return "late_hns" if self.is_normalised else "late_score"

    @property
    def label(self) -> str:
        return (
            f"{STATISTIC_LABELS[self.statistic]} {'' if self.is_normalised else 'raw '}late score"
        )

    def format_value(self, value: float, sign: str = "") -> str:
        return f"{value:{sign}z.1%}" if self.is_normalised else f"{value:{sign}z,.4g}"

    def estimate_score(self, agent_grid: Grid) -> Estimate:
        terms = [(1, agent_grid.build_sample(self.column))]
        return estimate_contrast(terms, statistics.STATISTICS[self.statistic])
