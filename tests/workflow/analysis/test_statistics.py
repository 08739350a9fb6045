import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from qladder.workflow.analysis import statistics, verdicts
from qladder.workflow.analysis.statistics import Estimate, Sample, make_rng, pad_scores

few_examples = settings(max_examples=25, deadline=None, derandomize=True, database=None)
score_strategy = st.integers(-8, 40).map(lambda eighths: eighths / 8)
ragged_scores = st.lists(st.lists(score_strategy, min_size=1, max_size=5), min_size=1, max_size=5)


def test_aggregates_match_known_values():
    scores = pad_scores([[0.0, 1.0], [2.0, 4.0], [-1.0, 0.5], [1.0, 1.0]])
    values = {name: statistic(scores) for name, statistic in statistics.STATISTICS.items()}
    assert values == {
        "mean": 4.25 / 4,
        "median": 0.75,
        "iqm": 3.5 / 4,
        "capped_mean": 2.5 / 4,
        "optimality_gap": 1 - 4.5 / 8,
        "games_above_human": 1,
    }


@few_examples
@given(ragged_scores)
def test_aggregates_match_naive_versions_when_games_have_different_seeds(games):
    scores, means = pad_scores(games), [np.mean(runs) for runs in games]
    assert statistics.compute_mean(scores) == pytest.approx(np.mean(means))
    assert statistics.compute_median(scores) == pytest.approx(np.median(means))
    assert statistics.compute_iqm(scores) == pytest.approx(
        stats.trim_mean(np.concatenate(games), 0.25)
    )


@few_examples
@given(ragged_scores)
def test_a_resample_draws_each_game_from_its_own_seeds(games):
    resampled = statistics.resample_scores(Sample(pad_scores(games)), make_rng())
    for index, runs in enumerate(games):
        assert set(resampled[:, index, : len(runs)].ravel()) == set(runs)
        assert np.isnan(resampled[:, index, len(runs) :]).all()


def test_interval_of_the_mean_matches_its_standard_error():
    scores = np.random.default_rng(0).normal(np.arange(6)[:, None], 1, (6, 30))
    mean = statistics.estimate_statistics(Sample(scores), make_rng())["mean"]
    error = np.sqrt(scores.var(axis=1).sum() / 30) / 6
    assert (mean.high - mean.low) / 2 == pytest.approx(1.96 * error, rel=0.07)


@pytest.mark.parametrize("runs", [[3.0], [3.0, 4.0]])
def test_under_three_seeds_on_any_game_give_no_bootstrap_interval(runs):
    scores = pad_scores([[1.0, 2.0, 4.0], runs])
    estimates = [
        *statistics.estimate_statistics(Sample(scores), make_rng()).values(),
        statistics.estimate_improvement_probability(scores, scores),
        statistics.estimate_performance_profile(Sample(scores), np.array([1.5]), make_rng()),
        statistics.estimate_iqm_curve([np.array(runs)[:, None]], make_rng()),
    ]
    assert all(np.isnan([estimate.low, estimate.high]).all() for estimate in estimates)


def test_one_seed_gives_no_t_interval():
    assert np.isnan(verdicts.estimate_contrast([(1, Sample(pad_scores([[1.0, 2.0], [3.0]])))]).low)


def test_a_statistic_that_no_resample_changes_has_no_interval():
    estimates = statistics.estimate_statistics(Sample(pad_scores([[2, 3, 4]])), make_rng())
    with_interval = {name for name, estimate in estimates.items() if not np.isnan(estimate.low)}
    assert with_interval == {"mean", "median", "iqm"}


def test_a_probability_of_one_has_the_exact_binomial_interval():
    x, y = pad_scores([[4, 5, 6]] * 2), pad_scores([[1, 2, 3]] * 2)
    low, high = stats.binomtest(6, 6).proportion_ci()
    assert statistics.estimate_improvement_probability(x, y) == pytest.approx((1, low, high))
    assert statistics.estimate_improvement_probability(y, x) == pytest.approx((0, 0, 1 - low))


def test_iqm_curve_matches_a_naive_stratified_bootstrap():
    rng = np.random.default_rng(0)
    games = [rng.normal(mean, 1, (seed_count, 2)) for mean, seed_count in ((0, 6), (3, 9))]
    curve = statistics.estimate_iqm_curve(games, make_rng())
    resamples = [np.vstack([rng.choice(runs, len(runs)) for runs in games]) for _ in range(2000)]
    bounds = np.quantile(stats.trim_mean(resamples, 0.25, axis=1), (0.025, 0.975), axis=0)
    assert curve.value == pytest.approx(stats.trim_mean(np.vstack(games), 0.25))
    assert np.array(curve[1:]) == pytest.approx(bounds, abs=0.1)


def test_probability_of_improvement_counts_ties_as_half():
    x, y = pad_scores([[1, 2, 2], [5, 6, 7]]), pad_scores([[2, 0, 3], [1, 1, 1, 1]])
    probability = statistics.estimate_improvement_probability(x, y)
    assert probability.value == pytest.approx((4 / 9 + 1) / 2)
    assert 0 < probability.low < probability.value < probability.high <= 1


@few_examples
@given(ragged_scores, st.data())
def test_probabilities_of_improvement_of_a_pair_sum_to_one(games, data):
    x, y = (
        pad_scores(games),
        pad_scores([data.draw(st.lists(score_strategy, min_size=1, max_size=4)) for _ in games]),
    )
    probability = statistics.estimate_improvement_probability
    assert probability(x, y).value + probability(y, x).value == pytest.approx(1)


def test_profile_weighs_games_equally():
    scores = pad_scores([[0.0, 1.0, 2.0, 3.0], [1.0, 1.0]])
    profile = statistics.estimate_performance_profile(
        Sample(scores), np.array([-1, 0.5, 1, 3]), make_rng()
    )
    assert profile.value == pytest.approx([1, 0.875, 0.25, 0])


def test_capped_curve_caps_after_averaging_seeds():
    games = [np.array([[0.0, 0.0], [1.0, 4.0]]), np.array([[-1.0, 0.2], [0.0, 0.4]])]
    curve = statistics.estimate_capped_mean_curve(games, make_rng())
    assert curve.value == pytest.approx([0.25, 0.65])


def test_contrast_of_means_is_welchs_interval():
    x, y = [1.0, 2.5, 4.0], [0.0, 0.5, 0.7, 1.5]
    effect = verdicts.estimate_contrast(
        [(1, Sample(pad_scores([x]))), (-1, Sample(pad_scores([y])))]
    )
    welch = stats.ttest_ind(x, y, equal_var=False).confidence_interval()
    assert effect == pytest.approx((1.825, welch.low, welch.high), abs=0.15)


def test_three_seeds_of_pure_noise_are_rarely_decided():
    pairs = np.random.default_rng(1).normal(size=(300, 2, 1, 3))
    decided = [
        verdicts.decide_verdict(verdicts.estimate_contrast([(1, Sample(x)), (-1, Sample(y))]))
        for x, y in pairs
    ]
    assert decided.count("inconclusive") >= 0.93 * len(decided)


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [
        (0.1, 2, "reproduced"),
        (-2, -0.1, "not reproduced"),
        (-0.1, 2, "inconclusive"),
        (0, 0, "inconclusive"),
        (np.nan, np.nan, "inconclusive"),
    ],
)
def test_a_verdict_needs_the_whole_interval(low, high, verdict):
    assert verdicts.decide_verdict(Estimate(1, low, high)) == verdict
