import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import make_paper_config

from qladder.agents import presets
from qladder.agents.config_types import parse_number
from qladder.agents.errors import UserError


@pytest.mark.parametrize(
    ("text", "number"),
    [
        *(("1e-4", 0.0001), ("200M", 200_000_000), ("50_000", 50_000), ("38.4M", 38_400_000)),
        *(("1,000,000", 10**6), (" 4 k", 4000), ("35b", 35 * 10**9), ("1E6", 10**6), (".5", 0.5)),
    ],
)
def test_numbers_as_people_type_them(text, number):
    assert parse_number(text) == number
    assert type(parse_number(text)) is type(number)


@given(st.integers(1, 10**12))
def test_spelling_of_a_number_does_not_change_the_run(frames):
    spellings = (frames, str(frames), f"{frames:_}", f"{frames:,}", float(frames))
    assert len({make_paper_config("dqn", frames=spelling).run_hash for spelling in spellings}) == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"frames": "lots"}, "'lots' for frames"),
        ({"frames": 1.5}, "1.5 for frames"),
        ({"frames": "500.000"}, "write 500000 if it separates thousands"),
        ({"learner__loss": "quantile"}, "needs network.distribution=quantile"),
        ({"network__distribution": "categorical"}, "needs network.distribution=none"),
        (
            {"target__munchausen_alpha": 0.9, "target__double": True},
            "not defined with target.double",
        ),
        ({"target__munchausen_alpha": 0.9, "network__lstm": 8}, "are not defined with"),
        ({"target__returns": "q_lambda"}, "need each other"),
        ({"optimiser__rule": "sgd"}, "rmsprop or adam or module:callable"),
        ({"frames": True}, "should be a number"),
        ({"envs": 0}, "0 for envs"),
        ({"target__discount": "0,99"}, "'0,99' for target.discount"),
        ({"optimiser__learning_rate": "nan"}, "'nan' for optimiser.learning_rate"),
        ({"precision": "fp16"}, "'auto', 'float32' or 'bfloat16'"),
        ({"replay__start_frame": 1}, "Did you mean 'replay.start_frames'"),
        ({"learning_rate": 1}, "'optimiser.learning_rate'"),
        ({"replay__capacity_steps": 8}, "too small to hold one batch"),
        ({"game": "brekout"}, "Did you mean 'breakout'"),
        ({"game": "maze"}, "set network.torso to mlp"),
    ],
)
def test_bad_settings_name_their_cause_in_one_line(settings, message):
    with pytest.raises(UserError, match=re.escape(message)) as caught:
        make_paper_config("dqn", **settings)
    assert "\n" not in str(caught.value)


def test_every_preset_is_a_different_agent():
    assert len({make_paper_config(name).run_hash for name in presets.PRESETS}) == len(
        presets.PRESETS
    )


def test_periods_are_the_papers_counts_of_updates():
    for name, updates in {"dqn": 2500, "r2d2": 2500, "ngu": 1500, "agent57": 1500}.items():
        config = make_paper_config(name)
        assert config.target.period_frames == updates * config.learner.every_steps * 4


@pytest.mark.parametrize("name", ["r2d2", "ngu", "agent57"])
def test_replay_ratio(name):
    config = make_paper_config(name)
    assert config.learner.batch * config.replay.trace_steps / config.learner.every_steps == 0.8


def test_only_training_settings_make_a_run_reduced():
    assert (
        presets.get_changed_settings(
            "dqn", make_paper_config("dqn", "alien", evaluation__episodes=3)
        )
        == {}
    )
    assert presets.get_changed_settings("dqn", make_paper_config("dqn", frames="1M")) == {
        "frames": 10**6
    }


def test_every_setting_is_documented():
    page = (Path(__file__).parents[2] / "docs/settings.md").read_text("utf-8")
    assert {key for key in presets.KEYS if f"`{key}`" not in page} == {"game", "seed"}
