"""Tests of the paper's claims about overestimation."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from qladder.workflow.analysis.claims import evaluate_difference, find_claim_grid
from qladder.workflow.analysis.results import Results
from qladder.workflow.analysis.text import format_count, format_range
from qladder.workflow.analysis.verdicts import (
    INCONCLUSIVE,
    NOT_REPRODUCED,
    REPRODUCED,
    Effect,
    Finding,
    decide_verdict,
    describe_effect,
    format_signed,
)
from qladder.workflow.experiment import Claim

# Figure 2's mean errors of the max and the double estimate, row by row.
PUBLISHED_ERRORS = (0.61, -0.02, 0.47, 0.02, 3.35, -0.02)
# Less than half of the max estimator's smallest bias, which is 0.56 at two actions.
BIAS_TOLERANCE = 0.25
MIN_STATE_COUNT = 500


def _evaluate_normal_sum(
    table: pd.DataFrame, quantity: str, value: float, standard_errors: pd.Series, *bounds: float
) -> Finding:
    """Test that `value`, a sum of independent terms with `standard_errors`, is within `bounds`."""
    effect = Effect(value, float(np.linalg.norm(standard_errors)))
    estimate = effect.to_estimate()
    return Finding(
        f"simulated; {format_range(table['actions'], str)} actions",
        describe_effect(quantity, estimate),
        decide_verdict(estimate, *bounds),
        effect.compute_p_value(*bounds),
    )


def evaluate_bias_growth(results: Results, claim: Claim) -> Finding:
    table = results.read_table(claim.table)
    ends = table[table["estimator"] == "max"].sort_values("actions").iloc[[0, -1]]
    rise = ends["bias"].iloc[1] - ends["bias"].iloc[0]
    return _evaluate_normal_sum(table, "Rise in the bias of the max", rise, ends["error"], 0)


def evaluate_double_estimator_bias(results: Results, claim: Claim) -> Finding:
    table = results.read_table(claim.table)
    rows = table[table["estimator"] == "double"]
    quantity = f"Mean bias, to lie within {BIAS_TOLERANCE} of zero"
    bias, standard_errors = rows["bias"].mean(), rows["error"] / len(rows)
    return _evaluate_normal_sum(
        table, quantity, bias, standard_errors, -BIAS_TOLERANCE, BIAS_TOLERANCE
    )


def evaluate_polynomial_errors(results: Results, claim: Claim) -> Finding:
    table = results.read_table(claim.table)
    errors = table.pivot_table("value", "row", "curve")[["max_bias", "double_bias"]].to_numpy()
    pairs = ", ".join(f"{single:+.2f}/{double:+.2f}" for single, double in errors)
    measured = f"Mean errors, max/double: {pairs} (exact; to match the printed ones within 0.01)"
    state_count = int((table["curve"] == "max_bias").sum()) // len(errors)
    if np.allclose(errors.ravel(), PUBLISHED_ERRORS, rtol=0, atol=0.01):
        verdict = REPRODUCED
    else:
        verdict = NOT_REPRODUCED if state_count >= MIN_STATE_COUNT else INCONCLUSIVE
    p_value = np.nan if verdict == INCONCLUSIVE else 0.0  # there is no sampling error
    return Finding(f"exact; {format_count(state_count, 'state')}", measured, verdict, p_value)


def evaluate_overestimation(
    results: Results, claim: Claim, presets: Sequence[str]
) -> Finding | None:
    """`presets[0]` overestimates by more than `presets[1]`, or by more than zero if it is alone."""
    grid = find_claim_grid(results, claim, presets)
    if not grid or grid.runs["late_overestimate"].isna().any():
        return None
    quantity = f"Late value estimate above the true return, {' minus '.join(presets)}"
    sides = [grid.select_runs(preset=preset) for preset in presets]
    return evaluate_difference(
        claim, grid, quantity, "late_overestimate", sides, formatter=format_signed
    )
