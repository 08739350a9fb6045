import re

import pytest

from qladder.agents.errors import UserError
from qladder.workflow.cli import main
from qladder.workflow.store.layout import Layout
from qladder.workflow.study import Study

MINE = {"name": "mine", "extends": "dqn", "learner.loss": "examples.munchausen:compute_loss"}


def load_study(**content):
    return Study.load(overrides={"study": "small", "games": "catch", "seeds": 1} | content)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"agents": ["dqn", MINE | {"options.tua": 5}]}, "Did you mean 'tau'"),
        ({"agents": ["dqn", MINE], "options.tua": 5}, "Did you mean 'tau'"),
        ({"agents": ["dqn", "double"], "replay.alpha": [0.5, 0.7]}, "replay.alpha has no effect"),
        ({"agents": ["per", {"name": "dqn", "replay.alpha": 0.5}]}, "replay.alpha has no effect"),
    ],
)
def test_a_study_refuses_a_setting_that_none_of_its_runs_reads(content, message):
    study = load_study(**content)
    with pytest.raises(UserError, match=re.escape(message)):
        Layout(study).missing_run_ids  # noqa: B018
    assert study.check_settings_are_read(set()) is None  # as when every run is finished


@pytest.mark.parametrize(
    "content",
    [
        {"agents": ["dqn", MINE], "options.tau": 5},
        {"agents": ["dqn", "per"], "replay.alpha": 0.5},
        {"agents": [{"name": "dqn", "replay": {"sampler": ["uniform", "rank"], "alpha": 0.5}}]},
    ],
)
def test_a_setting_may_be_read_by_only_some_runs(content):
    assert len(Layout(load_study(**content)).missing_run_ids) == 2


def test_train_refuses_a_setting_that_the_run_does_not_read(capsys):
    with pytest.raises(SystemExit):
        main(["train", "dqn", "pong", "--set", "options.tua=5"])
    assert "Unknown option 'tua'" in capsys.readouterr().err


def test_a_study_scores_all_presets_alike_but_a_lone_run_keeps_its_papers_protocol():
    rows = Study.load(overrides={"study": "mine", "games": "pong", "agents": "m-dqn, der"}).rows
    assert {(row["protocol"], row["episodes"]) for row in rows} == {("noop30", 30)}
    assert Study("none", []).single("m-dqn", "pong", 0, {}).config.protocol == "sticky"
    assert Study("none", []).single("der", "pong", 0, {}).config.evaluation.episodes == 100
