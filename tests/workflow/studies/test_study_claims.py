"""What a study passes to its report and its jobs: claims, sweeps, figures and job options."""

import re

import pytest

from qladder.agents.errors import UserError
from qladder.workflow.store.layout import Layout
from qladder.workflow.studies.study_yaml import load_yaml
from qladder.workflow.study import Study

STUDY = """
games: [pong, ms_pacman]
agents:
  - double-tuned
  - {name: mine, extends: dueling, optimiser.learning_rate: [1e-4, 1e-3], target.double: [true]}
"""


def load_study(text="", **overrides):
    return Study.load(overrides={"study": "mine"} | load_yaml(STUDY + text, "study") | overrides)


def test_claims_are_resolved_to_the_names_in_runs_csv():
    study = load_study("""claims:
  - {better: "mine[target.double=true, optimiser.learning_rate=0.001]", than: Double_Tuned}
  - {better: mine, than: random, games: Ms. Pac-Man, statistic: iqm}
""")
    point = "mine[optimiser.learning_rate=1e-3,target.double=True]"
    assert point in {row["agent"] for row in study.rows}
    assert study.claims == [
        {"better": point, "than": "double-tuned", "games": None, "statistic": None},
        {"better": "mine", "than": "random", "games": ["ms_pacman"], "statistic": "iqm"},
    ]
    assert study.fingerprint == load_study().fingerprint


@pytest.mark.parametrize(
    ("claims", "message"),
    [
        ("{better: mime, than: random}", "Claim 1: Unknown agent 'mime'. Did you mean 'mine'?"),
        ("{better: mine, than: dqn}", "'dqn' is not among the study's `agents`"),
        ("{better: 'mine[envs=2]', than: random}", "Unknown agent 'mine[envs=2]'"),
        ("{better: mine, than: random, games: boxing}", "'boxing' is not among"),
        ("{better: mine, than: random, games: pongg}", "Did you mean 'pong'?"),
        ("{better: mine, than: random, statistic: max}", "should be 'mean', 'median' or 'iqm'"),
        ("{better: mine, then: random}", "Did you mean 'than'?"),
        ("{better: mine}", "needs `better` and `than`"),
        ("{better: mine, than: mine}", "are both 'mine'"),
        ("{better: random, than: mine}", "reserved for `than`"),
        ("mine > dqn", "should be a mapping"),
        ("{better: mine, than: random}, {better: mine, than: Random}", "repeats claim 1"),
    ],
)
def test_a_bad_claim_fails_before_any_job(claims, message):
    with pytest.raises(UserError, match=re.escape(message)) as error_info:
        Layout(load_study(f"claims: [{claims}]"))
    assert "\n" not in str(error_info.value)


@pytest.mark.parametrize(
    ("overrides", "claim_count"), [({"seeds": 2}, 1), ({"agents": "dqn"}, 0), ({"claims": []}, 0)]
)
def test_claims_are_inherited_with_the_agents(tmp_path, overrides, claim_count):
    (tmp_path / "mine.yaml").write_text(STUDY + "claims: {better: mine, than: random}")
    assert len(Study.load([tmp_path / "mine.yaml"], overrides).claims) == claim_count


def test_each_swept_setting_is_a_column_with_every_runs_value():
    study = load_study(games="pong")
    assert study.sweeps == {"mine": ["optimiser.learning_rate", "target.double"]}
    assert [(row["sweep"], row["optimiser.learning_rate"]) for row in study.rows] == [
        ("", 2.5e-4),
        ("mine", 1e-4),
        ("mine", 1e-3),
    ]
    # The column `precision` comes from the run's record.
    assert "precision" not in load_study(precision=["auto", "float32"]).rows[0]


def test_a_users_study_has_only_the_paper_tables_that_it_requests():
    assert load_study(extends="quick").auxiliary_tables == {}
    study = load_study(figures="overestimation_actions")
    assert list(study.auxiliary_tables) == ["overestimation_actions"]
    assert Layout(study).report_options["figures"] == ["overestimation_actions"]
    assert Layout(Study.load(overrides={"study": "small"})).report_options["figures"] is None


@pytest.mark.parametrize("project", ["true", "team/project"])
def test_wandb_takes_a_project_name(project):
    with pytest.raises(UserError, match="should be the name of a project"):
        load_study(f"wandb: {project}")
