"""Random search over ranges."""

import decimal
import hashlib
import math
import re
from collections import Counter
from decimal import Decimal

import pytest

from qladder.agents.errors import UserError
from qladder.workflow.studies.search import Range
from qladder.workflow.studies.study_yaml import load_yaml, parse_overrides
from qladder.workflow.study import Study

RATE = "optimiser.learning_rate"
RATE_RANGE = f"{RATE}: {{log_uniform: [1e-5, 1e-3]}}"


def load_study(settings, name="mine", **overrides):
    entry = load_yaml(f"{{name: {name}, extends: dqn, {settings}}}", "entry")
    return Study.load(overrides={"study": "s", "games": "pong", "agents": [entry]} | overrides)


def list_values(study, key=RATE):
    return [row[key] for row in study.rows]


def test_points_equal_a_floating_point_computation():
    expected = []
    for index in range(20):
        digest = hashlib.sha256(f"{RATE}:{index}".encode()).hexdigest()
        expected.append(float(f"{1e-5 * 100 ** (int(digest, 16) % 10**15 / 1e15):.3g}"))
    with decimal.localcontext(prec=2):  # a caller's context has no effect
        assert list_values(load_study(f"samples: 20, {RATE_RANGE}")) == expected


def test_points_depend_on_no_game_seed_name_or_other_range():
    expected = list_values(load_study(f"samples: 3, {RATE_RANGE}"))
    settings = f"samples: 3, target.discount: {{uniform: [0.9, 1]}}, {RATE_RANGE}"
    study = load_study(settings, "other", games="boxing, alien", seeds=[4, 7])
    assert list_values(study) == 4 * expected
    assert study.sweeps == {"other": ["target.discount", RATE]}


def test_more_samples_keep_the_earlier_runs_and_repeat_none():
    settings = "target.n_steps: {int_uniform: [1, 6]}, target.double: [true, false]"
    fewer, more = (load_study(f"samples: {count}, {settings}") for count in (3, 6))
    assert more.rows[:6] == fewer.rows and len(more.runs) == 12


@pytest.mark.parametrize(
    ("distribution", "low", "high"),
    [
        ("uniform", -1, 1),
        ("uniform", 0.99, 0.999),
        ("log_uniform", 1.2345e-5, 0.12345),
        ("log_uniform", 0.99, 0.999),
        ("int_uniform", 1234, 987654),
        ("int_log_uniform", 100, 10**6),
    ],
)
def test_quantiles_are_rounded_and_within_the_bounds(distribution, low, high):
    search_range = Range.parse("key", distribution, [low, high])
    transform = math.log if "log" in distribution else float
    for percent in range(100):
        value = search_range.compute_quantile(Decimal(percent) / 100)
        fraction = (transform(value) - transform(low)) / (transform(high) - transform(low))
        assert low <= value <= high and fraction == pytest.approx(percent / 100, abs=0.003)
        assert value == low or value == float(f"{value:.5g}")
        assert isinstance(value, int) or not distribution.startswith("int")


def test_an_integer_range_gives_both_bounds_their_full_share():
    search_range = Range.parse("key", "int_uniform", [1, 4])
    values = [search_range.compute_quantile(Decimal(percent) / 100) for percent in range(100)]
    assert Counter(values) == {1: 25, 2: 25, 3: 25, 4: 25}


def test_a_top_level_range_is_overridden_by_an_entry_or_by_train():
    arguments = ["optimiser={learning_rate: {log_uniform: [1e-5, 1e-3]}}", "samples=2"]
    expected = list_values(load_study(f"samples: 2, {RATE_RANGE}"))
    study = load_study("envs: 1", **parse_overrides(arguments))
    assert list_values(study) == expected
    assert study.single("mine", "pong", 0, {RATE: expected[1]}).name == study.rows[1]["run"]
    assert load_study(f"{RATE}: 0.1", **parse_overrides(arguments)).sweeps == {}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (RATE_RANGE, "needs `samples: N`"),
        ("samples: 2", "samples=2 needs a setting that is a range"),
        (f"samples: 0, {RATE_RANGE}", "for agents.0.samples"),
        (f"samples: 2, {RATE}: {{loguniform: [1, 2]}}", "Did you mean 'log_uniform'"),
        (f"samples: 2, {RATE}: {{log_uniform: [0, 1]}}", "LOW above 0"),
        (f"samples: 2, {RATE}: {{uniform: [1, 1]}}", "LOW below HIGH"),
        (f"samples: 2, {RATE}: {{uniform: [1, .inf]}}", "two finite numbers"),
        (f"samples: 2, {RATE}: {{uniform: [.nan, true]}}", "two finite numbers"),
        (f"samples: 2, {RATE}: {{uniform: 3}}", "two finite numbers"),
        (f"samples: 2, {RATE}: {{uniform: [1, 2], log_uniform: [1, 2]}}", "more than one"),
        ("samples: 2, envs: {int_uniform: [1, 2.5]}", "two integers"),
        ("samples: 2, envs: {uniform: [1, 4]}", "should be a valid integer"),
        ("samples: 4, envs: {int_uniform: [1, 3]}", "exceeds the 3 distinct points"),
        ("samples: 2, evaluation.episodes: {int_uniform: [1, 9]}", "equal for all agents"),
    ],
)
def test_a_bad_range_fails_in_one_line(settings, message):
    with pytest.raises(UserError, match=re.escape(message)) as error_info:
        assert load_study(settings).runs
    assert "\n" not in str(error_info.value)
