import pandas as pd
import pytest

from qladder.agents.presets import PRESETS
from qladder.workflow.analysis.labels import PRESET_LABELS, build_agent_labels, format_agent_name


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("dqn[epsilon.final=0.1]", "DQN ε=0.1"),
        ("my_agent", "my_agent"),
        ("mine[v2]", "mine[v2]"),
        ("mine[optimiser.learning_rate=6.25e-05,target.n_steps=3]", "mine lr=6.25e-5, n=3"),
        ("double[target.period_frames=40000]", "Double DQN target period=40k"),
        ("per[optimiser.epsilon=0.000123456]", "PER optimiser.epsilon=1.235e-4"),
        ("dqn[network.torso=lab.nets:a,b]", "DQN network.torso=lab.nets:a,b"),
    ],
)
def test_labels(name, expected):
    assert format_agent_name(name) == expected


def test_every_preset_has_a_label():
    assert PRESET_LABELS.keys() == set(PRESETS)


def test_distinct_agents_have_distinct_labels():
    names = ["dqn", "DQN", "per[replay.alpha=0.500001]", "per[replay.alpha=0.500002]", "double"]
    assert [format_agent_name(name, names) for name in names] == [*names[:-1], "Double DQN"]


def test_an_entry_named_like_another_preset_is_not_labelled_as_that_preset():
    runs = pd.DataFrame({"agent": ["per", "dqn"], "preset": ["dqn", "dqn"]})
    assert build_agent_labels(runs) == {"per": "per", "dqn": "DQN"}
