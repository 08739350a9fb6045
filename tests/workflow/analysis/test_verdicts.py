"""P-values, Holm's correction and the estimate of the seeds that would decide a claim."""

import numpy as np
import pytest
from scipy import stats

from qladder.workflow.analysis.statistics import Sample
from qladder.workflow.analysis.verdicts import Effect, adjust_p_values, evaluate_contrast


def compare_samples(x, y, **options):
    terms = [(1, Sample(np.atleast_2d(x))), (-1, Sample(np.atleast_2d(y)))]
    return evaluate_contrast("", "", terms, **options)


def draw_with_moments(rng, shape, mean, deviation):
    """Each row has exactly this sample mean and standard deviation."""
    return mean + deviation * stats.zscore(rng.standard_normal(shape), axis=-1, ddof=1)


def test_the_p_value_is_welchs_and_agrees_with_the_verdict():
    rng, verdicts = np.random.default_rng(0), set()
    for shift in np.linspace(-5, 5, 21):
        x, y = rng.normal(shift, 1, 5), rng.normal(0, 2, 8)
        finding = compare_samples(x, y)
        expected = stats.ttest_ind(x, y, equal_var=False).pvalue
        assert np.log(finding.p_value) == pytest.approx(np.log(expected), rel=0.06)
        assert (finding.p_value < 0.05) == (finding.verdict != "inconclusive")
        assert np.isnan(finding.seeds_needed) == (finding.verdict != "inconclusive")
        verdicts.add(finding.verdict)
    assert len(verdicts) == 3


def test_a_claim_between_two_bounds_is_tested_against_the_nearer():
    assert Effect(0.8, 0.1).compute_p_value(-1, 1) == pytest.approx(2 * stats.norm.sf(2))


@pytest.mark.parametrize("level", [0.01, 0.05, 0.2])
def test_holm_rejects_what_the_step_down_procedure_rejects(level):
    rng = np.random.default_rng(1)
    for _ in range(200):
        p_values, expected = rng.uniform(size=rng.integers(1, 9)) ** 4, set()
        for p_value in sorted(p_values):
            if p_value >= level / (len(p_values) - len(expected)):
                break
            expected.add(p_value)
        assert set(p_values[adjust_p_values(p_values) < level]) == expected


def test_an_invalid_test_counts_in_the_family():
    adjusted = adjust_p_values(np.array([np.nan, 0.02, 0.6]))
    np.testing.assert_allclose(adjusted, [np.nan, 0.06, 1])


@pytest.mark.parametrize(
    ("game_count", "pilot_count", "effect", "deviations"),
    [(1, 3, 1.5, (1, 1)), (1, 3, -1, (2, 0.5)), (1, 8, 0.3, (1, 1)), (4, 3, 0.5, (1, 1))],
)
def test_the_estimated_seeds_decide_four_of_five_simulated_studies(
    game_count, pilot_count, effect, deviations
):
    rng, sides = np.random.default_rng(2), list(zip((effect, 0), deviations, strict=True))
    pilot = compare_samples(*(draw_with_moments(rng, (game_count, pilot_count), *s) for s in sides))
    assert pilot.verdict == "inconclusive"
    shape = (game_count, int(pilot.seeds_needed))
    x, y = (rng.normal(*side, (4000, *shape)) for side in sides)
    variances = np.concatenate([x.var(-1, ddof=1), y.var(-1, ddof=1)], axis=1) / shape[1]
    degrees_of_freedom = variances.sum(1) ** 2 / (variances**2 / (shape[1] - 1)).sum(1)
    t = np.sign(effect) * (x - y).mean(-1).sum(1) / np.sqrt(variances.sum(1))
    assert 0.76 < np.mean(t > stats.t.ppf(0.975, degrees_of_freedom)) < 0.89


@pytest.mark.parametrize(
    ("x", "y", "options", "expected"),
    [
        ([1.0], [0.0], {}, np.nan),
        ([1.0, 1.0], [0.0, 0.0], {}, 3),
        ([1.0, 1.0, 1.0], [1.0, 1.0, 1.0], {}, np.inf),
        ([0.0, 1.0, 2.001], [0.0, 1.0, 2.0], {}, np.inf),
        ([1.0, 2.0, 3.0], [0.0, 1.0, 2.0], {"inconclusive_reason": "the budgets differ"}, np.nan),
    ],
)
def test_seed_estimates_at_the_extremes(x, y, options, expected):
    finding = compare_samples(x, y, **options)
    assert finding.verdict == "inconclusive"
    assert ("no interval" in finding.measured) == (len(x) < 3)
    np.testing.assert_equal(finding.seeds_needed, expected)
