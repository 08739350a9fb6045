"""The papers' per-game scores, from each one's scores.csv. docs/statistics.md cites them."""

from functools import cache
from pathlib import Path

import pandas as pd

from qladder.workflow.analysis.normalisation import (
    DEFAULT_BASELINES,
    load_baselines,
    normalise_scores,
)
from qladder.workflow.analysis.text import format_number
from qladder.workflow.experiment import PublishedAgent
from qladder.workflow.papers.catalogue import PUBLISHED_AGENTS


@cache
def load_published_scores() -> pd.DataFrame:
    """Raw scores, games by agents: `PUBLISHED_AGENTS`, and two columns from human starts."""
    paths = sorted(Path(__file__).parent.glob("*/scores.csv"))
    return pd.concat([pd.read_csv(path, index_col="game") for path in paths], axis="columns")


def compute_published_hns(games: list[str], baselines: str = DEFAULT_BASELINES) -> pd.DataFrame:
    """HNS, games by agents, of the agents that have a published score on all `games`."""
    references = load_baselines(baselines).reindex(games)
    scores = load_published_scores().reindex(games)
    hns = {
        name: normalise_scores(scores[name], references["random"], references["human"])
        for name in PUBLISHED_AGENTS
    }
    return pd.DataFrame(hns).dropna(axis="columns")


def format_budget(agent: PublishedAgent) -> str:
    return format_number(agent.frames) if agent.frames else "no single budget"
