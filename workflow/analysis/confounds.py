"""The settings in which compared runs differ, reconstructed from runs.csv."""

import json
import math
from collections.abc import Iterable, Iterator

import pandas as pd

from qladder.agents.presets import Settings
from qladder.workflow.analysis.grid import Grid
from qladder.workflow.analysis.text import format_list
from qladder.workflow.experiment import Comparison, load_preset_settings

BUDGET = "frames"
_WINDOW = "replay.trace_steps"
_SCALED_WITH_WINDOW = ("learner.every_steps", "target.period_frames")
# Scaled settings are rounded to integers.
_RATE_TOLERANCE = 0.01


def _iterate_game_settings(runs: pd.DataFrame) -> Iterator[list[Settings]]:
    """For each game, the distinct settings of its runs. Imported runs have none."""
    columns = ["game", "preset", "changes", "frames", "evaluation_epsilon"]
    distinct = runs.dropna(subset="changes")[columns].drop_duplicates()
    for _, rows in distinct.fillna({"evaluation_epsilon": -1}).groupby("game"):
        yield [
            load_preset_settings(preset)
            | json.loads(changes)
            | {BUDGET: frames, "evaluation.epsilon": epsilon}
            for _, preset, changes, frames, epsilon in rows.itertuples(index=False)
        ]


def find_differing_settings(runs: pd.DataFrame) -> list[str]:
    """The keys that have more than one value among the runs of any one game."""
    keys = {
        key
        for first, *others in _iterate_game_settings(runs)
        for other in others
        for key in first.keys() | other.keys()
        if first.get(key) != other.get(key)
    }
    return sorted(keys)


def _compute_rates(settings: Settings) -> dict[str, float]:
    update_interval = settings["learner.every_steps"]
    return {
        "the replay ratio": settings["learner.batch"] * settings[_WINDOW] / update_interval,
        "the target period in updates": settings["target.period_frames"] / update_interval,
    }


def _find_differing_rates(runs: pd.DataFrame) -> list[str]:
    names = set()
    for game_settings in _iterate_game_settings(runs):
        first, *others = map(_compute_rates, game_settings)
        names |= {
            name
            for other in others
            for name, rate in other.items()
            if not math.isclose(rate, first[name], rel_tol=_RATE_TOLERANCE)
        }
    return sorted(names)


def find_confounds(runs: pd.DataFrame, comparison: Comparison) -> list[str]:
    """The differences among `runs`, the runs of both sides, that `comparison` does not state."""
    stated = comparison.stated_settings
    confounds = [key for key in find_differing_settings(runs) if key not in stated]
    if _WINDOW not in stated:
        return confounds
    unscaled = [key for key in confounds if key not in _SCALED_WITH_WINDOW]
    return unscaled + _find_differing_rates(runs)


def describe_confounds(grid: Grid, comparisons: Iterable[Comparison]) -> str:
    """For a figure's note, a sentence for each of `comparisons` that is confounded in `grid`."""
    sentences = []
    for comparison in comparisons:
        names = list(dict.fromkeys(comparison.presets))
        # A comparison within one preset is a sweep, so its agent names include the swept value.
        column = grid.runs["agent" if len(names) > 1 else "preset"]
        if confounds := find_confounds(grid.runs[column.isin(names)], comparison):
            sentences.append(
                f"Confounded: the runs of {' and '.join(names)} also differ in "
                f"{format_list(confounds)}."
            )
    return " ".join(sentences)
