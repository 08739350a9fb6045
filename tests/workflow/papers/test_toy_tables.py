import pandas as pd
import pytest
from pydantic import ValidationError

from qladder.workflow.experiment import ToyTable, list_doublings
from qladder.workflow.papers.catalogue import EXPERIMENTS
from qladder.workflow.papers.dueling.settings import Corridor
from qladder.workflow.papers.per.settings import Cliffwalk

TOYS = {name: e.table for name, e in EXPERIMENTS.items() if isinstance(e.table, ToyTable)}
SMALL_CASES = {
    "overestimation_actions": (
        {"max_actions": 4, "repetitions": 2},
        "actions,estimator,bias,error,exact",
    ),
    "overestimation_polynomials": ({"points": 13}, "row,function,degree,curve,state,value"),
    "cliffwalk": (
        {"max_states": 3, "seeds": 2},
        "representation,method,states,transitions,seed,updates,converged",
    ),
    "corridor": (
        {"max_actions": 5, "seeds": 2, "updates": 5},
        "sampler,actions,architecture,seed,updates,squared_error",
    ),
}


@pytest.mark.parametrize("name", TOYS)
def test_a_toy_repeats_exactly_with_the_documented_columns(name):
    values, columns = SMALL_CASES[name]
    settings = TOYS[name].settings_type(**values)
    table = TOYS[name].compute(settings)
    assert ",".join(table.columns) == columns
    assert len(table) and table.notna().all(axis=None)
    pd.testing.assert_frame_equal(table, TOYS[name].compute(settings), check_exact=True)


def test_numbers_accept_suffixes_and_exponents():
    settings = Corridor(updates="2k", learning_rate="5e-1")
    assert (settings.updates, settings.learning_rate) == (2000, 0.5)


@pytest.mark.parametrize(
    ("model", "key", "value"),
    [
        (Cliffwalk, "max_states", 1),
        (Cliffwalk, "max_states", 40),
        (Cliffwalk, "seeds", 0),
        (Cliffwalk, "alpha", -1),
        (Cliffwalk, "states", 8),
        (Corridor, "max_actions", 4),
        (Corridor, "discount", 1),
        (Corridor, "learning_rate", 0),
    ],
)
def test_invalid_settings_are_rejected_by_name(model, key, value):
    with pytest.raises(ValidationError, match=key):
        model(**{key: value})


def test_doublings_stop_at_the_limit():
    assert list_doublings(5, 5) == [5]
    assert list_doublings(5, 19) == [5, 10]
    assert list_doublings(5, 20) == [5, 10, 20]
