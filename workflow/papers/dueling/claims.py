"""Tests of the paper's claims on the corridor."""

import numpy as np
import pandas as pd

from qladder.workflow.analysis.results import Results
from qladder.workflow.analysis.statistics import Sample
from qladder.workflow.analysis.text import format_count, format_number
from qladder.workflow.analysis.verdicts import Finding, Term, evaluate_contrast, format_log_ratio
from qladder.workflow.experiment import Claim

MIN_UPDATE_COUNT = 1000


def read_corridor_table(results: Results) -> pd.DataFrame:
    """A table of version 1 has no `sampler` column, and updated all pairs."""
    table = results.read_table("corridor")
    return table if "sampler" in table else table.assign(sampler="all")


def describe_corridor_scale(table: pd.DataFrame) -> str:
    seeds = format_count(table["seed"].nunique(), "seed")
    return f"{seeds}; {format_number(table['updates'].max())} updates"


def _build_log_ratio_terms(table: pd.DataFrame, action_count: int, sign: int = 1) -> list[Term]:
    """The single stream's log error minus the dueling one's, averaged along each seed's curve."""

    def sample_log_error(architecture: str) -> Sample:
        rows = table[(table["actions"] == action_count) & (table["architecture"] == architecture)]
        rows = rows[rows["updates"] > 0]
        log_errors = rows["squared_error"].map(np.log)
        return Sample(log_errors.groupby(rows["seed"]).mean().to_numpy()[None])

    return [(sign, sample_log_error("single")), (-sign, sample_log_error("dueling"))]


def _evaluate_log_ratio(table: pd.DataFrame, quantity: str, terms: list[Term]) -> Finding:
    is_too_short = table["updates"].max() < MIN_UPDATE_COUNT
    return evaluate_contrast(
        f"corridor; {describe_corridor_scale(table)}",
        quantity,
        terms,
        formatter=format_log_ratio,
        inconclusive_reason=f"fewer than {MIN_UPDATE_COUNT:,} updates" if is_too_short else "",
    )


def evaluate_error_ratio(results: Results, claim: Claim, sampler: str) -> Finding | None:
    table = read_corridor_table(results).query("sampler == @sampler")
    if table.empty:
        return None
    action_count = table["actions"].max()
    quantity = f"Error of single over dueling at {action_count} actions"
    return _evaluate_log_ratio(table, quantity, _build_log_ratio_terms(table, action_count))


def evaluate_error_ratio_growth(results: Results, claim: Claim, sampler: str) -> Finding | None:
    table = read_corridor_table(results).query("sampler == @sampler")
    if table["actions"].nunique() < 2:
        return None
    min_actions, max_actions = table["actions"].min(), table["actions"].max()
    terms = _build_log_ratio_terms(table, max_actions)
    terms += _build_log_ratio_terms(table, min_actions, sign=-1)
    quantity = f"Dueling's lead at {max_actions} actions over that at {min_actions}"
    return _evaluate_log_ratio(table, quantity, terms)
