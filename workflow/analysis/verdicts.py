"""From a measured effect to a verdict. docs/figures.md states the rules."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qladder.workflow.analysis import statistics
from qladder.workflow.analysis.statistics import MIN_SEED_COUNT, Array, Estimate, Sample, Statistic
from qladder.workflow.experiment import LazyModule

# Slow to import, and only claims need it.
special = LazyModule("scipy.special")

MAX_SEEDS_NEEDED = 1000
SIGNIFICANCE_LEVEL = 0.05
TARGET_POWER = 0.8
VERDICTS = ("reproduced", "not reproduced", "inconclusive", "not run")
REPRODUCED, NOT_REPRODUCED, INCONCLUSIVE, NOT_RUN = VERDICTS

# A weight, and the sample whose statistic it multiplies.
Term = tuple[float, Sample]
Formatter = Callable[[float], str]


class Finding(NamedTuple):
    """`p_value` is NaN without a valid test. `seeds_needed` is NaN unless more seeds could help."""

    scale: str
    measured: str
    verdict: str
    p_value: float = np.nan
    seeds_needed: float = np.nan


class Effect(NamedTuple):
    """A measured value, whose error has a t distribution. The default is the normal limit."""

    value: float
    standard_error: float = np.nan
    degrees_of_freedom: float = np.inf

    def to_estimate(self) -> Estimate:
        margin = _compute_critical_value(self.degrees_of_freedom) * self.standard_error
        return Estimate(self.value, self.value - margin, self.value + margin)

    def compute_p_value(self, *bounds: float) -> float:
        """Two-sided, against the nearest bound: below 0.05 if the interval contains no bound."""
        distance = min(abs(self.value - bound) for bound in bounds)
        if self.standard_error == 0:
            return float(distance == 0)
        return float(2 * special.stdtr(self.degrees_of_freedom, -distance / self.standard_error))


def format_signed(value: float) -> str:
    return f"{value:+z.3g}"


def format_log_ratio(log_ratio: float) -> str:
    rounded = float(f"{np.exp(min(log_ratio, 99)):.3g}")
    return f"{rounded:,g}x"


def _compute_critical_value(degrees_of_freedom: ArrayLike) -> Any:
    return special.stdtrit(degrees_of_freedom, 1 - SIGNIFICANCE_LEVEL / 2)


def _get_min_seed_count(terms: Sequence[Term]) -> int:
    return min(int(statistics.count_seeds(sample.scores).min()) for _, sample in terms)


def _compute_degrees_of_freedom(terms: Sequence[Term], seed_count: int | None = None) -> float:
    """The Welch-Satterthwaite equation, with a stratum for each term and game.

    `seed_count` replaces the number of seeds in every stratum.
    """
    weighted = [weight * sample.scores for weight, sample in terms]
    seed_counts = seed_count or np.concatenate(list(map(statistics.count_seeds, weighted)))
    variances = np.concatenate([np.nanvar(scores, axis=-1, ddof=1) for scores in weighted])
    variances /= seed_counts
    if not variances.any():
        return 1.0
    return variances.sum() ** 2 / np.sum(variances**2 / (seed_counts - 1))


def _measure_contrast(terms: Sequence[Term], statistic: Statistic) -> tuple[Effect, float]:
    """The contrast, and the variance that it would have with one seed in each stratum."""
    value = float(sum(weight * statistic(sample.scores) for weight, sample in terms))
    if _get_min_seed_count(terms) < 2:
        return Effect(value), np.nan
    rng, variance, unit_variance = statistics.make_rng(), 0.0, 0.0
    for weight, sample in terms:
        seed_count = statistics.count_seeds(sample.scores).min()
        resampled = weight * statistic(statistics.resample_scores(sample, rng))
        term_variance = resampled.var() * seed_count / (seed_count - 1)
        variance += term_variance
        unit_variance += term_variance * seed_count
    return Effect(value, np.sqrt(variance), _compute_degrees_of_freedom(terms)), unit_variance


def _get_estimate(effect: Effect, terms: Sequence[Term]) -> Estimate:
    has_interval = _get_min_seed_count(terms) >= MIN_SEED_COUNT
    return effect.to_estimate() if has_interval else Estimate(effect.value)


def estimate_contrast(
    terms: Sequence[Term], statistic: Statistic = statistics.compute_mean
) -> Estimate:
    """A weighted sum of statistics, with a t interval on its bootstrap standard error.

    Percentile intervals from three seeds are too narrow for a hypothesis test. For a difference
    of means this is Welch's interval. There is none with fewer than `MIN_SEED_COUNT` seeds.
    """
    return _get_estimate(_measure_contrast(terms, statistic)[0], terms)


def _estimate_seeds_needed(terms: Sequence[Term], distance: float, unit_variance: float) -> float:
    """The seeds in each stratum that give `TARGET_POWER` for an effect `distance` from its bound.

    Infinite if that exceeds `MAX_SEEDS_NEEDED`.
    """
    if distance == 0 or unit_variance == 0:
        return MIN_SEED_COUNT if distance else np.inf
    seed_counts = np.arange(MIN_SEED_COUNT, MAX_SEEDS_NEEDED + 1)
    degrees_of_freedom = _compute_degrees_of_freedom(terms, seed_count=2) * (seed_counts - 1)
    critical_values = _compute_critical_value(degrees_of_freedom)
    # The noncentrality at which the t test has `TARGET_POWER`, approximated by central quantiles.
    required = critical_values + special.stdtrit(degrees_of_freedom, TARGET_POWER)
    sufficient = seed_counts[distance * np.sqrt(seed_counts / unit_variance) >= required]
    return float(sufficient[0]) if len(sufficient) else np.inf


def adjust_p_values(p_values: Array) -> Array:
    """Holm's step-down adjustment. A NaN counts as a test that failed to reject, and stays NaN."""
    order = np.argsort(p_values)  # NaN sorts last
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)


def decide_verdict(effect: Estimate, lower_bound: float = 0, upper_bound: float = np.inf) -> str:
    """Whether the interval is inside the claimed bounds, outside them, or contains one."""
    if lower_bound < effect.low and effect.high < upper_bound:
        return REPRODUCED
    return NOT_REPRODUCED if effect.high < lower_bound or upper_bound < effect.low else INCONCLUSIVE


def describe_effect(quantity: str, effect: Estimate, formatter: Formatter = format_signed) -> str:
    value, low, high = map(formatter, effect)
    return f"{quantity}: {value} ({'no interval' if np.isnan(effect.low) else f'{low} to {high}'})"


def evaluate_contrast(
    scale: str,
    quantity: str,
    terms: Sequence[Term],
    *,
    statistic: Statistic = statistics.compute_mean,
    formatter: Formatter = format_signed,
    lower_bound: float = 0,
    inconclusive_reason: str = "",
) -> Finding:
    """Test that the contrast exceeds `lower_bound`, unless `inconclusive_reason` is set."""
    effect, unit_variance = _measure_contrast(terms, statistic)
    estimate, seed_count = _get_estimate(effect, terms), _get_min_seed_count(terms)
    measured = describe_effect(quantity, estimate, formatter)
    seeds_needed = np.nan
    if seed_count > 1 and not inconclusive_reason:
        distance = abs(effect.value - lower_bound)
        seeds_needed = _estimate_seeds_needed(terms, distance, unit_variance)
    if seed_count < MIN_SEED_COUNT:
        inconclusive_reason = f"fewer than {MIN_SEED_COUNT} seeds"
    if inconclusive_reason:
        measured += f"; {inconclusive_reason}"
        return Finding(scale, measured, INCONCLUSIVE, seeds_needed=seeds_needed)
    verdict, p_value = decide_verdict(estimate, lower_bound), effect.compute_p_value(lower_bound)
    return Finding(
        scale, measured, verdict, p_value, seeds_needed if verdict == INCONCLUSIVE else np.nan
    )
