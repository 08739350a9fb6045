"""Aggregates over games, and their uncertainty over seeds (Agarwal et al. 2021).

`Scores` are arrays [..., games, seeds]. A game with fewer seeds is right-padded with NaN.
The bootstrap resamples whole runs within each game, never episodes or games.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Scores = Array
Statistic = Callable[[Scores], Array]

RESAMPLE_COUNT = 2000
INTERVAL_QUANTILES = (0.025, 0.975)
# Two seeds have three distinct resamples, whose range covers the true mean half of the time.
MIN_SEED_COUNT = 3
_MAX_CHUNK_ELEMENTS = 10_000_000
_MIN_INTERVAL_WIDTH = 1e-12  # narrower intervals are rounding error


class Sample(NamedTuple):
    """If `scores` were read at the peak of the seed mean, `curves` has [seeds, points] by game."""

    scores: Scores
    curves: Sequence[Array] = ()


class Estimate(NamedTuple):
    """A value and its 95% interval. The bounds are NaN if the seeds cannot give one."""

    value: float
    low: float = np.nan
    high: float = np.nan


class Band(NamedTuple):
    """An `Estimate` at each point of a curve."""

    value: Array
    low: Array
    high: Array


def make_rng() -> np.random.Generator:
    """Each estimate has its own stream, so adding an agent changes no other interval."""
    return np.random.default_rng(57)


def pad_scores(games: Sequence[Sequence[float] | Array]) -> Scores:
    scores = np.full((len(games), max(map(len, games))), np.nan)
    for row, runs in zip(scores, games, strict=True):
        row[: len(runs)] = runs
    return scores


def count_seeds(scores: Scores) -> NDArray[np.int64]:
    return np.sum(~np.isnan(scores), axis=-1)


def average_seeds(scores: Scores) -> Array:
    # `einsum` is several times faster than `nanmean` over a short last axis.
    means = np.einsum("...s->...", scores) / scores.shape[-1]
    return np.nanmean(scores, axis=-1) if np.isnan(means).any() else means


def cap_scores(hns: Array) -> Array:
    return np.clip(hns, 0, 1)


def compute_mean(scores: Scores) -> Array:
    return average_seeds(scores).mean(axis=-1)


def compute_median(scores: Scores) -> Array:
    return np.median(average_seeds(scores), axis=-1)


def compute_iqm(scores: Scores) -> Array:
    """The mean of the middle half of all runs."""
    ordered = np.sort(scores.reshape(*scores.shape[:-2], -1), axis=-1)  # NaN sorts last
    run_count = int(count_seeds(ordered.reshape(-1, ordered.shape[-1])[0]))
    return ordered[..., run_count // 4 : run_count - run_count // 4].mean(axis=-1)


def compute_capped_mean(scores: Scores) -> Array:
    return cap_scores(average_seeds(scores)).mean(axis=-1)


def compute_optimality_gap(scores: Scores) -> Array:
    return 1 - compute_mean(np.minimum(scores, 1))


def count_games_above_human(scores: Scores) -> Array:
    return np.sum(average_seeds(scores) > 1, axis=-1, dtype=np.float64)


# The keys are the values of summary.csv's `statistic` column.
STATISTICS: dict[str, Statistic] = {
    "mean": compute_mean,
    "median": compute_median,
    "iqm": compute_iqm,
    "capped_mean": compute_capped_mean,
    "optimality_gap": compute_optimality_gap,
    "games_above_human": count_games_above_human,
}


def _count_by_row(
    indices: NDArray[np.int64], bin_count: int, weights: Array | None = None
) -> Array:
    """`np.bincount` of each row of `indices`: [rows, ...] -> [rows, bin_count]."""
    flat_indices = indices.reshape(len(indices), -1) + bin_count * np.arange(len(indices))[:, None]
    flat_weights = None if weights is None else np.broadcast_to(weights, indices.shape).ravel()
    counts = np.bincount(flat_indices.ravel(), flat_weights, len(indices) * bin_count)
    return np.asarray(counts, np.float64).reshape(-1, bin_count)


def _resample_peak(curves: Array, seed_indices: NDArray[np.int64]) -> Array:
    """Scores [resamples, seeds] at the peak of each resample's own mean curve.

    Repeated seeds make a resample's mean noisier, and so its maximum higher. Over many games that
    bias moves a percentile interval off its estimate, so it is subtracted.
    """
    counts = _count_by_row(seed_indices, len(curves))
    inverse: slice | NDArray[np.intp] = slice(None)
    if curves.shape[1] > RESAMPLE_COUNT:  # five seeds have only 126 distinct resamples
        counts, inverse = np.unique(counts, axis=0, return_inverse=True)
    chunks = np.array_split(counts, 1 + len(counts) * curves.shape[1] // _MAX_CHUNK_ELEMENTS)
    peak_indices = np.concatenate([(chunk @ curves).argmax(axis=1) for chunk in chunks])[inverse]
    scores = curves.take(seed_indices * curves.shape[1] + peak_indices[:, None])
    return scores - (scores.mean() - curves.mean(axis=0).max())


def resample_scores(sample: Sample, rng: np.random.Generator) -> Scores:
    """The stratified bootstrap: [games, seeds] -> [RESAMPLE_COUNT, games, seeds]."""
    scores = sample.scores
    seed_counts = count_seeds(scores)[:, None]
    is_padded = seed_counts.min() < scores.shape[1]
    # A scalar bound gives the same numbers as an array of it, and is faster.
    bounds = seed_counts if is_padded else scores.shape[1]
    indices = rng.integers(bounds, size=(RESAMPLE_COUNT, *scores.shape))
    resampled = scores.ravel()[indices + scores.shape[1] * np.arange(len(scores))[:, None]]
    for game, curves in enumerate(sample.curves):
        if curves.shape[1] > 1:
            seeds = slice(len(curves))
            game_indices = np.ascontiguousarray(indices[:, game, seeds])
            resampled[:, game, seeds] = _resample_peak(curves, game_indices)
    resampled[:, np.isnan(scores)] = np.nan
    return resampled


def estimate_statistics(sample: Sample, rng: np.random.Generator) -> dict[str, Estimate]:
    """Each of `STATISTICS`, with its percentile interval unless that has zero width."""
    estimates = {
        name: Estimate(float(compute(sample.scores))) for name, compute in STATISTICS.items()
    }
    if count_seeds(sample.scores).min() < MIN_SEED_COUNT:
        return estimates
    resampled = resample_scores(sample, rng)
    for name, statistic in STATISTICS.items():
        low, high = np.quantile(statistic(resampled), INTERVAL_QUANTILES)
        if high - low > _MIN_INTERVAL_WIDTH:
            estimates[name] = Estimate(estimates[name].value, low, high)
    return estimates


def _draw_seed_weights(seed_count: int, rng: np.random.Generator) -> Array:
    """[1 + RESAMPLE_COUNT, seeds]: each seed's weight in the sample, then in each resample."""
    uniform = np.full(seed_count, 1 / seed_count)
    counts = rng.multinomial(seed_count, uniform, size=RESAMPLE_COUNT)
    return np.vstack([uniform, counts / seed_count])


def _build_band(values: Array, min_seed_count: int) -> Band:
    """`values[0]` is from the sample, and `values[1:]` from its resamples."""
    low, high = np.quantile(values[1:], INTERVAL_QUANTILES, axis=0)
    factor = 1 if min_seed_count >= MIN_SEED_COUNT else np.nan
    return Band(values[0], factor * low, factor * high)


def estimate_capped_mean_curve(games: Sequence[Array], rng: np.random.Generator) -> Band:
    """The capped mean at each point, from one array [seeds, points] a game."""
    total = np.zeros((1 + RESAMPLE_COUNT, games[0].shape[1]))
    for curves in games:
        total += cap_scores(_draw_seed_weights(len(curves), rng) @ curves)
    return _build_band(total / len(games), min(map(len, games)))


def estimate_iqm_curve(games: Sequence[Array], rng: np.random.Generator) -> Band:
    """The IQM at each point, from one array [seeds, points] a game."""
    resampled_indices, run_count = [], 0
    for seed_count in map(len, games):
        resampled_indices.append(
            run_count + rng.integers(seed_count, size=(RESAMPLE_COUNT, seed_count))
        )
        run_count += seed_count
    indices = np.vstack([np.arange(run_count), np.hstack(resampled_indices)])
    values = [compute_iqm(scores[indices][:, None]) for scores in np.vstack(games).T]
    return _build_band(np.column_stack(values), min(map(len, games)))


def estimate_performance_profile(
    sample: Sample, thresholds: Array, rng: np.random.Generator
) -> Band:
    """The fraction of runs above each of the ascending `thresholds`, weighting games equally."""
    seed_counts = count_seeds(sample.scores)
    weights = ~np.isnan(sample.scores) / seed_counts[:, None] / len(seed_counts)
    bins = np.searchsorted(thresholds, sample.scores)
    if any(curves.shape[1] > 1 for curves in sample.curves):
        resampled_bins = np.searchsorted(thresholds, resample_scores(sample, rng))
    else:  # the same result, without a search per resample
        padded_bins = np.where(np.isnan(sample.scores), np.nan, bins)
        resampled_bins = np.fmax(resample_scores(Sample(padded_bins), rng), 0).astype(np.int64)
    histograms = _count_by_row(
        np.vstack([bins[None], resampled_bins]), len(thresholds) + 1, weights
    )
    fractions_above = histograms[:, :0:-1].cumsum(axis=1)[:, ::-1]
    return _build_band(fractions_above, int(seed_counts.min()))


@lru_cache(maxsize=1)
def _draw_pair_weights(seed_counts: tuple[tuple[int, int], ...]) -> list[tuple[Array, Array]]:
    """By game, the weights of two agents' seeds. Most pairs of a grid have equal `seed_counts`."""
    rng = make_rng()
    return [(_draw_seed_weights(x, rng), _draw_seed_weights(y, rng)) for x, y in seed_counts]


def estimate_improvement_probability(x: Scores, y: Scores) -> Estimate:
    """The probability that a run of `x` beats a run of `y` on a random game. Ties count 1/2.

    The bootstrap cannot draw an outcome that no pair of runs had, and gives 100% to 100% if `x`
    always won. So the interval also covers the rate of reversed outcomes that n independent pairs
    can miss, 1 - 0.025^(1/n), which is Clopper and Pearson's bound for zero events.
    """
    seed_counts = tuple(zip(count_seeds(x).tolist(), count_seeds(y).tolist(), strict=True))
    total = np.zeros(1 + RESAMPLE_COUNT)
    for x_row, y_row, weights in zip(x, y, _draw_pair_weights(seed_counts), strict=True):
        x_runs, y_runs = x_row[~np.isnan(x_row)], y_row[~np.isnan(y_row)]
        wins = (np.sign(x_runs[:, None] - y_runs) + 1) / 2
        total += np.einsum("rs,rs->r", weights[0] @ wins, weights[1])
    pair_counts = list(map(min, seed_counts))
    value, low, high = _build_band(total / len(x), min(pair_counts))
    factor = INTERVAL_QUANTILES[0] ** (1 / sum(pair_counts))
    low, high = np.minimum(low, factor * value), np.maximum(high, 1 - factor * (1 - value))
    return Estimate(float(value), float(low), float(high))


def compute_seed_band(
    curves: Array, quantiles: tuple[float, float] = (0, 1), use_median: bool = False
) -> Band:
    """From [seeds, points], the mean or median and two `quantiles`, which are NaN for one seed."""
    if quantiles == (0, 1):
        bounds = np.array([curves.min(axis=0), curves.max(axis=0)])
    else:
        bounds = np.quantile(curves, quantiles, axis=0)
    low, high = bounds * (1 if len(curves) > 1 else np.nan)
    return Band(np.median(curves, axis=0) if use_median else curves.mean(axis=0), low, high)
