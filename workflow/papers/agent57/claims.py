"""Tests of the paper's claims about the BPTT window, the best arm, and random coin."""

import re
from collections.abc import Sequence

from qladder.agents.envs.games import split_task
from qladder.workflow.analysis.claims import (
    evaluate_difference,
    find_claim_grid,
    find_inconclusive_reason,
    select_experiment_runs,
)
from qladder.workflow.analysis.grid import Grid
from qladder.workflow.analysis.normalisation import normalise_scores
from qladder.workflow.analysis.results import Results
from qladder.workflow.analysis.verdicts import Finding
from qladder.workflow.experiment import Claim


def _count_spanning_windows(game: str, windows: Sequence[int]) -> int:
    """How many of `windows` can hold both the cue and the query of a memory task."""
    if not re.fullmatch(r"memory(_\d+)?", game):
        return 0
    return sum(split_task(game)[1] < window for window in windows)


def evaluate_window_length(
    results: Results, claim: Claim, preset: str, spanning_count: int | None
) -> Finding | None:
    """On Solaris, or on the memory tasks whose delay fits in `spanning_count` of two windows."""
    runs = select_experiment_runs(results, claim.figure.name, spanning_count is not None)
    runs = runs[runs["preset"] == preset]
    longest, shortest = windows = runs["trace_steps"].agg(["max", "min"]).tolist()
    games = ["solaris"]
    if spanning_count is not None:
        games = [
            g for g in set(runs["game"]) if _count_spanning_windows(g, windows) == spanning_count
        ]
    grid = Grid(results, runs[runs["game"].isin(games)]).select_common_games()
    if grid.runs["trace_steps"].nunique() < 2:
        return None
    quantity = f"Mean late score, window {longest:.0f} minus {shortest:.0f}"
    sides = [grid.select_runs(trace_steps=window) for window in (longest, shortest)]
    return evaluate_difference(claim, grid, quantity, "late_hns", sides)


def evaluate_arm_preference(
    results: Results, claim: Claim, games: Sequence[str], stand_in: bool
) -> Finding | None:
    """The best arm's index is higher on `games[0]`: more intrinsic reward, a shorter horizon."""
    if not (grid := find_claim_grid(results, claim, ["agent57"], stand_in, games)):
        return None
    quantity = f"Late best arm, {' minus '.join(games)}"
    sides = [grid.select_runs(game=game) for game in games]
    return evaluate_difference(
        claim, grid, quantity, "late_arm", sides, formatter="{:+z.1f}".format
    )


def describe_coin_scale(grid: Grid) -> str:
    """Random coin is the paper's own task, so it is no stand-in unless its size differs."""
    is_paper_task = grid.games == ["random_coin"]
    return grid.describe_scale("" if is_paper_task else "not the paper's 15x15 room")


def _build_coin_grid(results: Results, claim: Claim) -> Grid:
    """The runs in the largest room, with the HNS of the first arm and its lead over the last."""
    runs = select_experiment_runs(results, claim.figure.name, stand_in=True)
    if runs.empty:
        return Grid(results, runs)
    runs = runs.join(results.end_arm_scores[["exploit", "explore"]], on="run")
    runs = runs.dropna(subset="exploit")
    room_sizes = runs["game"].map(lambda game: split_task(game)[1])
    runs = runs[room_sizes == room_sizes.max()]
    exploit, explore = (
        normalise_scores(runs[role], runs["random"], runs["human"])
        for role in ("exploit", "explore")
    )
    return Grid(results, runs.assign(exploit_hns=exploit, arm_gap=exploit - explore))


def _evaluate_coin_difference(
    results: Results, claim: Claim, quantity: str, column: str, *sides: tuple[str, str]
) -> Finding | None:
    """Each side is a preset, and "min" or "max" to select an end of the range of beta."""
    grid = _build_coin_grid(results, claim)
    betas = grid.runs["beta"]
    grids = [grid.select_runs(preset=preset, beta=betas.agg(bound)) for preset, bound in sides]
    if betas.nunique() < 2 or not all(side.agents for side in grids):
        return None
    return evaluate_difference(
        claim,
        grid,
        quantity.format(min=f"{betas.min():g}", max=f"{betas.max():g}"),
        column,
        grids,
        scale=describe_coin_scale(grid),
        inconclusive_reason=find_inconclusive_reason(grid, "exploit_hns"),
    )


def evaluate_arm_gap(results: Results, claim: Claim) -> Finding | None:
    quantity = "Late score of ngu-separate at beta {max}, exploit minus explore arm"
    return _evaluate_coin_difference(results, claim, quantity, "arm_gap", ("ngu-separate", "max"))


def evaluate_beta_degradation(results: Results, claim: Claim) -> Finding | None:
    quantity = "Late score of ngu's exploit arm, beta {min} minus {max}"
    sides = ("ngu", "min"), ("ngu", "max")
    return _evaluate_coin_difference(results, claim, quantity, "exploit_hns", *sides)


def evaluate_separate_networks(results: Results, claim: Claim) -> Finding | None:
    quantity = "Late score of the exploit arm at beta {max}, ngu-separate minus ngu"
    sides = ("ngu-separate", "max"), ("ngu", "max")
    return _evaluate_coin_difference(results, claim, quantity, "exploit_hns", *sides)
