import numpy as np
import pytest

from qladder.workflow.papers.double_dqn import overestimation_actions as actions
from qladder.workflow.papers.double_dqn import overestimation_polynomials as polynomials
from qladder.workflow.papers.double_dqn.settings import (
    OverestimationActions,
    OverestimationPolynomials,
)


def test_expected_maxima_match_their_closed_forms():
    root_pi = np.sqrt(np.pi)
    expected = [0, 1 / root_pi, 1.5 / root_pi, 6 * np.arctan(np.sqrt(2)) / root_pi**3]
    assert [actions.compute_expected_maximum(m) for m in (1, 2, 3, 4)] == pytest.approx(
        expected, abs=1e-8
    )


def test_the_double_estimate_selects_with_one_and_evaluates_with_the_other():
    q, q_prime = np.array([[1, 3, 2], [9, 0, 0]]), np.array([[7, 5, 6], [1, 2, 3]])
    assert actions.compute_double_estimate(q, q_prime).tolist() == [5, 1]


@pytest.mark.parametrize("repetitions", [100, 2000])
def test_the_bars_agree_with_the_exact_biases(repetitions):
    table = actions.run(OverestimationActions(repetitions=repetitions))
    assert table["actions"].unique().tolist() == [2**power for power in range(1, 11)]
    assert ((table["bias"] - table["exact"]).abs() < 3.5 * table["error"]).all()
    # The double estimate is one standard normal, so its standard error is known too.
    double = table[table["estimator"] == "double"]
    assert double["error"].mean() == pytest.approx(repetitions**-0.5, rel=0.1)


def test_the_fits_give_the_mean_errors_printed_in_the_paper():
    means = polynomials.run(OverestimationPolynomials()).pivot_table("value", "row", "curve")
    assert means["max_bias"].round(2).tolist() == [0.61, 0.47, 3.35]
    assert means["double_bias"].round(2).tolist() == [-0.02, 0.02, -0.02]


def test_each_action_lacks_two_neighbouring_states():
    assert polynomials.list_sampled_states(1).tolist() == [-6, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6]
    assert polynomials.list_sampled_states(10).tolist() == [-6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 6]


def test_the_table_holds_every_curve_and_the_first_fits_samples():
    table = polynomials.run(OverestimationPolynomials(points=13))
    curves = table[table["row"] == 0].pivot_table("value", "state", "curve")
    fits = [f"fit_{action}" for action in range(1, 11)]
    assert set(curves) == {"truth", "samples", "max", "max_bias", "double_bias", *fits}
    np.testing.assert_allclose(curves["max"], curves[fits].max(axis=1))
    samples = curves["samples"].dropna()
    np.testing.assert_allclose(samples, np.sin(samples.index))
    refitted = np.polyval(np.polyfit(samples.index, samples, 6), curves.index)
    np.testing.assert_allclose(curves["fit_1"], refitted, atol=1e-9)
