"""Human-normalised scores (HNS), and the tables of random and human scores behind them."""

from functools import cache
from pathlib import Path

import pandas as pd

from qladder.agents.errors import make_unknown_name_error

DEFAULT_BASELINES = "agent57"
BASELINE_SOURCES = {
    # Video Pinball's random score is 0 here. The published means are reproduced only with 0.
    "agent57": "the 57-game table of Badia et al. 2020 (appendix H.4, 30 minutes)",
    "nature2015": "the 49-game table of Mnih et al. 2015 (Extended Data Table 2, 5 minutes)",
    "human_starts": "the human-starts table of Wang et al. 2016",
}


@cache
def load_baselines(name: str = DEFAULT_BASELINES) -> pd.DataFrame:
    """The `random` and `human` score by game, for a key of `BASELINE_SOURCES`."""
    if name not in BASELINE_SOURCES:
        raise make_unknown_name_error("table of baselines", name, BASELINE_SOURCES)
    return pd.read_csv(Path(__file__).with_name("baselines") / f"{name}.csv", index_col="game")


def normalise_scores(score: pd.Series, random: pd.Series, human: pd.Series) -> pd.Series:
    """The absolute value matters for Video Pinball from human starts, where `random` > `human`."""
    return (score - random) / (human - random).abs()
