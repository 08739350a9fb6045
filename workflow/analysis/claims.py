"""The evaluation of claims about trained agents, and the table of verdicts."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from qladder.agents.envs.games import ATARI57
from qladder.workflow.analysis import statistics
from qladder.workflow.analysis.confounds import BUDGET, find_confounds
from qladder.workflow.analysis.formats import Table
from qladder.workflow.analysis.grid import SNAPSHOT_LABELS, Grid
from qladder.workflow.analysis.late_scores import LATE_SCORE_DEFINITION
from qladder.workflow.analysis.results import Results
from qladder.workflow.analysis.summaries import STATISTIC_LABELS
from qladder.workflow.analysis.text import format_list
from qladder.workflow.analysis.verdicts import (
    INCONCLUSIVE,
    MAX_SEEDS_NEEDED,
    NOT_REPRODUCED,
    NOT_RUN,
    REPRODUCED,
    SIGNIFICANCE_LEVEL,
    Finding,
    adjust_p_values,
    evaluate_contrast,
)
from qladder.workflow.experiment import MAIN_EXPERIMENT, Claim, Snapshot

# Below these, differences between agents reflect their initial weights rather than learning.
MIN_LEARNED_HNS = 0.05
MIN_ATARI_FRAMES = 100_000
# The `paper` of the claims that a study declares, and the printed names of their verdicts.
OWN_PAPER = "This study"
OWN_VERDICT_LABELS = {REPRODUCED: "supported", NOT_REPRODUCED: "contradicted"}
_COLUMNS = (
    *("paper", "claim", "scale", "measured", "verdict", "figure", "table"),
    *("p_value", "holm_p_value", "holm_verdict", "seeds_needed"),
)


def select_experiment_runs(results: Results, experiment: str, stand_in: bool) -> pd.DataFrame:
    runs = results.runs
    return runs[(runs["experiment"] == experiment) & (runs["stand_in"] == stand_in)]


def find_claim_grid(
    results: Results,
    claim: Claim,
    presets: Sequence[str],
    stand_in: bool = False,
    games: Sequence[str] = (),
) -> Grid | None:
    """The runs of `presets` on their common games, which must include all `games`.

    They come from the experiment of the claim's figure, or else from the main grid. An agent
    whose name is not its preset's is a variant, and is excluded.
    """
    for experiment in (claim.figure.name, MAIN_EXPERIMENT):
        runs = select_experiment_runs(results, experiment, stand_in)
        runs = runs[runs["preset"].isin(presets) & (runs["agent"] == runs["preset"])]
        runs = runs[runs["game"].isin(games)] if games else runs
        if set(runs["preset"]) == set(presets):
            grid = Grid(results, runs).select_common_games()
            if len(grid.games) >= max(1, len(games)):
                return grid
    return None


def find_inconclusive_reason(grid: Grid, hns_column: str = "late_hns") -> str:
    runs = grid.runs
    if runs.groupby("game")["frames"].nunique().max() > 1:
        return "the budgets differ"
    if (runs.loc[~runs["stand_in"], "frames"] < MIN_ATARI_FRAMES).any():
        return f"fewer than {MIN_ATARI_FRAMES:,} frames"
    if runs.groupby(["agent", "game"])[hns_column].mean().max() < MIN_LEARNED_HNS:
        return "no agent is clearly above random play"
    return ""


def evaluate_difference(
    claim: Claim, grid: Grid, quantity: str, column: str, sides: Sequence[Grid], **options: Any
) -> Finding:
    """Test that `column` is higher in `sides[0]` than in `sides[1]`, or than zero if it is alone.

    `options` override the arguments of `evaluate_contrast`.
    """
    defaults: dict[str, Any] = {
        "scale": grid.describe_scale(),
        "formatter": "{:+z.1%}".format,
        "inconclusive_reason": find_inconclusive_reason(grid),
    }
    options = defaults | options
    if claim.comparison:
        confounds = find_confounds(pd.concat(side.runs for side in sides), claim.comparison)
        if confounds := [name for name in confounds if name != BUDGET]:
            reason = f"Withdrawn: the two sides also differ in {format_list(confounds)}"
            return Finding(options["scale"], reason, NOT_RUN)
    terms = [(sign, side.build_sample(column)) for sign, side in zip((1, -1), sides, strict=False)]
    return evaluate_contrast(quantity=quantity, terms=terms, **options)


def get_claim_presets(claim: Claim, preset: str = "") -> Sequence[str]:
    """The two sides of the claim's comparison, or `preset` alone if it has none."""
    return claim.comparison.presets if claim.comparison else [preset]


def evaluate_score_claim(
    results: Results,
    claim: Claim,
    preset: str = "",
    statistic: str = "median",
    stand_in: bool = False,
    games: Sequence[str] = (),
) -> Finding | None:
    """The treatment's late score exceeds the baseline's, or `preset`'s exceeds random play's."""
    presets = get_claim_presets(claim, preset)
    if not (grid := find_claim_grid(results, claim, presets, stand_in, games)):
        return None
    difference = " minus ".join([*presets, "random"][:2])
    quantity = f"{STATISTIC_LABELS[statistic]} late score, {difference}"
    sides = [grid.select_runs(preset=name) for name in presets]
    return evaluate_difference(
        claim, grid, quantity, "late_hns", sides, statistic=statistics.STATISTICS[statistic]
    )


def evaluate_above_human_claim(
    results: Results,
    claim: Claim,
    preset: str,
    game_count: int,
    min_frames: int,
    snapshot: Snapshot,
) -> Finding | None:
    """`preset` is above human on `game_count` of all 57 games, unreduced, at `min_frames`."""
    if not (grid := find_claim_grid(results, claim, [preset], games=ATARI57)):
        return None
    if grid.runs["reduced"].any() or grid.runs["frames"].min() < min_frames:
        return None
    return evaluate_difference(
        claim,
        grid,
        f"Games above human, {SNAPSHOT_LABELS[snapshot]}",
        f"{snapshot}_hns",
        [grid],
        statistic=statistics.count_games_above_human,
        formatter="{:.1f}".format,
        lower_bound=game_count - 0.5,
    )


def _add_holm_columns(data: pd.DataFrame) -> pd.DataFrame:
    """The study's own claims are one family of tests, and the papers' claims another."""
    p_values = data.loc[data["verdict"] != NOT_RUN, "p_value"]
    adjusted = p_values.groupby(data["paper"] == OWN_PAPER).transform(
        lambda family: adjust_p_values(family.to_numpy())
    )
    data = data.assign(holm_p_value=adjusted)
    is_lost = data["holm_p_value"] >= SIGNIFICANCE_LEVEL
    return data.assign(holm_verdict=data["verdict"].mask(is_lost, INCONCLUSIVE))


def _format_measured(row: Any) -> str:
    if np.isnan(row.seeds_needed):
        return row.measured
    if np.isinf(row.seeds_needed):
        return f"{row.measured}; not even {MAX_SEEDS_NEEDED:,} seeds are likely to decide it"
    seed_count = float(f"{row.seeds_needed:.2g}")
    return f"{row.measured}; about {seed_count:,.0f} fresh seeds would decide it"


def _format_holm(row: Any) -> str:
    if row.verdict not in (REPRODUCED, NOT_REPRODUCED):
        return ""
    p_value = "p < 0.001" if row.holm_p_value < 0.001 else f"p = {row.holm_p_value:.2g}"
    return f"{'survives' if row.holm_verdict == row.verdict else 'does not survive'} ({p_value})"


def _format_claims(data: pd.DataFrame) -> pd.DataFrame:
    """The printed rows, with the index of `data`."""
    is_own, rows = data["paper"] == OWN_PAPER, list(data.itertuples())
    formatted = data[["paper", "claim", "scale"]].rename(columns=str.capitalize)
    formatted["Measured"] = list(map(_format_measured, rows))
    formatted["Verdict"] = data["verdict"].mask(is_own, data["verdict"].replace(OWN_VERDICT_LABELS))
    formatted["Holm's correction"] = list(map(_format_holm, rows))
    return formatted.drop(columns="Paper") if is_own.all() else formatted


def build_claims_table(
    results: Results,
    claims: Iterable[tuple[str, Claim]],
    requested_figures: Collection[str] | None = None,
) -> Table:
    """`claims` are pairs of a paper's name and a claim.

    With `requested_figures`, a paper's claim is printed only if its figure is among them.
    """
    rows = []
    for paper, claim in claims:
        has_input = paper == OWN_PAPER or results.has_table(claim.table)
        finding = claim.evaluate(results, claim) if has_input else None
        labels = {"paper": paper, "claim": claim.text, "figure": claim.figure.name}
        rows.append(
            labels | {"table": claim.table} | (finding or Finding("", "", NOT_RUN))._asdict()
        )
    data = printed = _add_holm_columns(pd.DataFrame(rows))[list(_COLUMNS)]
    if requested_figures is not None:
        printed = data[(data["paper"] == OWN_PAPER) | data["figure"].isin(requested_figures)]
    has_stand_ins = printed["claim"].str.startswith("Stand-in:").any()
    note = (
        "A verdict holds at the scale beside it"
        f"{', and a stand-in says nothing about Atari' if has_stand_ins else ''}. "
        f"Brackets give 95% intervals. {LATE_SCORE_DEFINITION} A verdict that survives Holm's "
        "correction also holds when all tested claims share a 5% chance of any false verdict."
    )
    return Table("claims", "Claims", note, data, _format_claims(printed))
