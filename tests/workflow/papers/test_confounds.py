"""The two sides of every claim differ only in the settings that the claim states."""

import json

import pytest
from synthetic import SyntheticStudy

from qladder.workflow.analysis.claims import build_claims_table
from qladder.workflow.analysis.results import Results
from qladder.workflow.experiment import load_preset_settings
from qladder.workflow.papers.catalogue import CLAIMS
from qladder.workflow.study import Study

COMPARISONS = {claim.text: claim.comparison for _, claim in CLAIMS if claim.comparison}
# Stand-in claims need the papers' agents on small tasks.
SMALL_TASK_STUDY = {
    "study": "small-tasks",
    "games": "maze, late_reward, memory, memory_100",
    "agents": "dqn",
    "network": {"torso": "mlp"},
    "frames": "1B",
    "figures": ["challenging_set", "bandit_ablation", "bptt_window", "best_arm"],
}


@pytest.fixture(scope="module")
def study_rows():
    studies = (
        Study.load(overrides={"study": "paper", "seeds": 1}),
        Study.load([], SMALL_TASK_STUDY),
    )
    return [row for study in studies for row in study.rows if row["seed"] == 0]


@pytest.fixture
def evaluate_claims(tmp_path):
    def evaluate(study):
        return build_claims_table(Results(study.write(tmp_path)), CLAIMS).data.set_index("claim")

    return evaluate


def test_the_paper_study_tests_every_claim_without_a_confound(study_rows, evaluate_claims):
    table = evaluate_claims(SyntheticStudy(point_count=1).add_study_rows(study_rows).add_toys())
    assert table.loc[table["verdict"] == "not run", "measured"].to_dict() == {}
    assert not table["measured"].str.contains("budgets differ").any()


def test_an_unstated_difference_withdraws_every_comparison(study_rows, evaluate_claims):
    agents = sorted({row["agent"] for row in study_rows})
    study = SyntheticStudy(point_count=1).add_study_rows(study_rows)
    for run in study.runs:
        discount = {"target.discount": 0.9 + agents.index(run["agent"]) / 1000}
        run["changes"] = json.dumps(json.loads(run["changes"]) | discount)
    table = evaluate_claims(study)
    is_withdrawn = table["measured"] == "Withdrawn: the two sides also differ in target.discount"
    assert set(table.index[is_withdrawn]) == COMPARISONS.keys()
    assert set(table.loc[is_withdrawn, "verdict"]) == {"not run"}
    # The other differences are within one agent: between its arms or games, or from random play.
    others = table.loc[~is_withdrawn, "measured"].str.extract(r" minus (\w+)")[0].dropna()
    assert set(others) == {"random", "explore", "skiing", "late_reward"}


@pytest.mark.parametrize("comparison", dict.fromkeys(COMPARISONS.values()), ids=str)
def test_a_comparison_states_only_settings_that_differ(comparison):
    treatment, baseline = map(load_preset_settings, comparison.presets)
    equal_keys = [key for key in comparison.stated_settings if treatment[key] == baseline[key]]
    is_sweep = comparison.treatment == comparison.baseline
    assert len(equal_keys) == (1 if is_sweep else 0)


@pytest.mark.parametrize(
    ("changes", "confound"),
    [
        ({"learner.every_steps": 6400, "target.period_frames": 38_400_000}, "the replay ratio"),
        ({"target.period_frames": 38_400_000}, "the target period in updates"),
    ],
)
def test_a_longer_window_must_keep_the_rates(evaluate_claims, changes, confound):
    study = (
        SyntheticStudy().add_runs("ngu", ["maze"]).add_runs("agent57", ["maze"], changes=changes)
    )
    row = evaluate_claims(study).loc["Stand-in: Agent57 beats NGU on small tasks"]
    assert row["measured"] == f"Withdrawn: the two sides also differ in {confound}"


def test_a_different_evaluation_epsilon_is_a_confound(evaluate_claims):
    agents = ["dqn", {"name": "double", "evaluation.epsilon": 0}]
    rows = Study.load([], {"study": "mine", "games": "pong", "agents": agents}).rows
    table = evaluate_claims(SyntheticStudy().add_study_rows(rows))
    measured = table.loc["Double DQN scores higher than DQN on Atari", "measured"]
    assert measured.endswith("also differ in evaluation.epsilon")


def test_no_other_agent_substitutes_for_a_papers_baseline(evaluate_claims):
    study = SyntheticStudy()
    for agent in ("double", "per", "dueling", "dueling-per", "r2d2", "ngu"):
        study.add_runs(agent, ["pitfall"])
    study.add_runs("r2d2", ["maze"]).add_runs("r2d2-bandit", ["maze"])
    assert set(evaluate_claims(study).loc[list(COMPARISONS), "verdict"]) == {"not run"}
