"""The test of the paper's claims on the Blind Cliffwalk."""

import numpy as np
import pandas as pd

from qladder.workflow.analysis.results import Results
from qladder.workflow.analysis.statistics import Sample
from qladder.workflow.analysis.text import format_count, format_range
from qladder.workflow.analysis.verdicts import (
    INCONCLUSIVE,
    NOT_REPRODUCED,
    REPRODUCED,
    Finding,
    evaluate_contrast,
    format_log_ratio,
)
from qladder.workflow.experiment import Claim

MIN_STATE_COUNT = 8


def describe_cliffwalk_scale(table: pd.DataFrame) -> str:
    seed_counts = table.groupby(["representation", "method", "states"]).size()
    scale = f"{format_range(table['states'])} states; {format_count(seed_counts, 'seed')}"
    is_full_size = table["states"].max() >= 16 and seed_counts.min() >= 10
    return scale if is_full_size else f"{scale}; reduced from the paper's 16 states and 10 seeds"


def _sample_log_updates(rows: pd.DataFrame) -> Sample:
    return Sample(np.log(rows["updates"].clip(lower=1).to_numpy(float))[None])


def evaluate_update_ratio(
    results: Results, claim: Claim, representation: str, method: str
) -> Finding | None:
    """`method` needs fewer updates than uniform replay, on the longest chain that both ran."""
    table = results.read_table(claim.table)
    rows = table[table["representation"] == representation]
    uniform, treatment = (rows[rows["method"] == name] for name in ("uniform", method))
    if not (state_count := max(set(uniform["states"]) & set(treatment["states"]), default=0)):
        return None
    uniform, treatment = (side[side["states"] == state_count] for side in (uniform, treatment))
    is_too_short = state_count < MIN_STATE_COUNT
    finding = evaluate_contrast(
        describe_cliffwalk_scale(pd.concat([uniform, treatment])),
        f"Updates of uniform over {method}",
        [(1, _sample_log_updates(uniform)), (-1, _sample_log_updates(treatment))],
        formatter=format_log_ratio,
        inconclusive_reason=f"fewer than {MIN_STATE_COUNT} states" if is_too_short else "",
    )
    # An unconverged run's update count is only a lower bound, so its side cannot be the winner.
    winner = {REPRODUCED: treatment, NOT_REPRODUCED: uniform}.get(finding.verdict)
    if winner is not None and not winner["converged"].all():
        measured = f"{finding.measured}; some runs did not converge"
        return Finding(finding.scale, measured, INCONCLUSIVE)
    return finding
