import pytest
from synthetic import SyntheticStudy, make_complete_study

from qladder.agents.envs.games import ATARI57, SETS
from qladder.workflow.analysis.claims import build_claims_table
from qladder.workflow.analysis.results import Results
from qladder.workflow.papers.catalogue import CLAIMS

DQN_CLAIM = "DQN learns from pixels to beat random play on Atari"
DOUBLE_CLAIM = "Double DQN scores higher than DQN on Atari"
EXACT_SCALE = "simulated|exact"


@pytest.fixture
def evaluate_claims(tmp_path):
    def evaluate(study):
        return build_claims_table(Results(study.write(tmp_path)), CLAIMS).data.set_index("claim")

    return evaluate


def make_study_for_every_claim(effect_sign):
    """A study in which each claim holds, or with `effect_sign` -1, fails."""
    study = (
        SyntheticStudy(point_count=2)
        .add_toys(effect_sign)
        .add_checks(effect_sign)
        .add_experiments(effect_sign=effect_sign)
    )
    for experiment, presets in (
        ("challenging_set", ("ngu", "ngu-separate", "agent57")),
        ("bandit_ablation", ("r2d2-retrace", "ngu-separate", "r2d2-bandit", "ngu-separate-bandit")),
        ("main", ("double", "double-tuned", "per", "per-rank", "dueling", "dueling-per")),
    ):
        for step, preset in enumerate(presets):
            level = 0.5 + 0.1 * effect_sign * step
            study.add_runs(preset, SETS["challenging"], level, experiment=experiment)
    study.add_runs(
        "dqn", SETS["challenging"], 0.3 if effect_sign > 0 else 0.7, overestimate=effect_sign
    )
    for game, arm in (("hero", 15 + 10 * effect_sign), ("skiing", 15)):
        study.add_runs("agent57", [game], arm=arm, experiment="best_arm")
    for preset in ("r2d2", "agent57"):
        study.add_runs(preset, ATARI57, 1 + 0.5 * effect_sign, frames=90 * 10**9)
    study.add_window_runs(["solaris", "memory_100"], effect_sign)
    study.add_runs("r2d2-retrace", ["pitfall"], 0.5).add_runs(
        "ngu", ["pitfall"], 0.5 + 0.3 * effect_sign
    )
    return study


def test_every_claim_can_be_reproduced(evaluate_claims):
    table = evaluate_claims(make_study_for_every_claim(1))
    assert len(table) == len(CLAIMS) >= 15
    assert table.index[table["verdict"] != "reproduced"].tolist() == []


def test_every_claim_can_fail(evaluate_claims):
    table = evaluate_claims(make_study_for_every_claim(-1))
    assert table.index[table["verdict"] != "not reproduced"].tolist() == [DQN_CLAIM]
    below_random = (
        SyntheticStudy().add_runs("dqn", level=-0.5).add_runs("dqn", ["alien", "hero"], -0.5)
    )
    below_random.add_runs("dqn", ["boxing"], 0.2)
    assert evaluate_claims(below_random).loc[DQN_CLAIM, "verdict"] == "not reproduced"


@pytest.mark.parametrize("seed_count", [1, 2])
def test_fewer_than_three_seeds_are_inconclusive(evaluate_claims, seed_count):
    table = evaluate_claims(make_complete_study(seed_count=seed_count, point_count=1))
    sampled = table[~table["scale"].str.match(EXACT_SCALE)]
    assert set(sampled["verdict"]) == {"inconclusive", "not run"}


@pytest.mark.parametrize(
    ("dqn", "double", "reason"),
    [
        ({"level": 0.01}, {"level": 0.03}, "no agent is clearly above random"),
        ({"frames": 4000}, {"level": 0.9, "frames": 4000}, "fewer than 100,000 frames"),
        ({}, {"level": 0.9, "frames": 2_000_000}, "the budgets differ"),
    ],
)
def test_a_large_effect_is_inconclusive_without_a_valid_test(evaluate_claims, dqn, double, reason):
    row = evaluate_claims(
        SyntheticStudy(noise=0).add_runs("dqn", **dqn).add_runs("double", **double)
    ).loc[DOUBLE_CLAIM]
    assert row["verdict"] == "inconclusive"
    assert reason in row["measured"]


def test_the_effect_is_the_mean_over_the_last_quarter(evaluate_claims):
    study = (
        SyntheticStudy(point_count=8, noise=0)
        .add_runs("dqn", level=0.4)
        .add_runs("double", level=0.72, reduced=True)
    )
    row = evaluate_claims(study).loc[DOUBLE_CLAIM]
    assert "double minus dqn: +30.0% (+30.0% to +30.0%)" in row["measured"]
    assert row["scale"].startswith("pong; 3 seeds; 1M frames; partly reduced settings")


def test_a_stand_in_never_counts_as_atari(evaluate_claims):
    study = (
        SyntheticStudy()
        .add_experiments()
        .add_runs("dqn", ["catch"])
        .add_runs("double", ["catch"], 0.9)
    )
    table = evaluate_claims(study)
    tested = table[table["verdict"] != "not run"]
    assert len(tested) == 10
    assert tested.index.str.match("Stand-in|On random coin").all()


def test_a_variant_in_an_experiment_is_not_pooled_with_the_papers_agent(evaluate_claims):
    study = SyntheticStudy(noise=0).add_runs("r2d2", level=0.5, experiment="recurrent_atari")
    study.add_runs("mine", level=0.9, preset="r2d2", experiment="recurrent_atari")
    row = evaluate_claims(study).loc["R2D2 learns from pixels to beat random play on Atari"]
    assert "r2d2 minus random: +50.0%" in row["measured"]


def test_a_users_variant_is_not_the_papers_agent(evaluate_claims):
    study = SyntheticStudy().add_runs("dqn").add_runs("slow-target", level=0.9, preset="double")
    assert evaluate_claims(study).loc[DOUBLE_CLAIM, "verdict"] == "not run"


def test_claims_on_a_set_of_games_need_the_whole_set(evaluate_claims):
    study = (
        SyntheticStudy(point_count=1)
        .add_runs("ngu", ["pong"])
        .add_runs("agent57", ATARI57, 2, reduced=True)
    )
    table = evaluate_claims(study)
    on_sets = table.index.str.contains("challenging set|57 games")
    assert table.loc[on_sets, "verdict"].tolist() == ["not run"] * 6


def test_a_run_that_did_not_converge_cannot_win(evaluate_claims):
    study = SyntheticStudy().add_toys()
    table = study.auxiliary_tables["cliffwalk"]
    table["converged"] = ~table["method"].isin(["uniform", "greedy"])
    verdicts = evaluate_claims(study).query("paper == 'PER'")["verdict"]
    assert verdicts[:2].tolist() == ["reproduced", "inconclusive"]


def test_memory_tasks_are_separated_by_the_windows_that_span_their_delay(evaluate_claims):
    study = SyntheticStudy().add_window_runs(["memory_79"], -1).add_window_runs(["memory_80"], 1)
    table = evaluate_claims(study.add_window_runs(["memory_160", "maze"]))
    rows = table[table.index.str.startswith("Stand-in: R2D2 ends higher")]
    assert rows.index.str.contains("both windows").tolist() == [True, False]
    assert rows["verdict"].tolist() == ["not reproduced", "reproduced"]
    assert rows["scale"].str.split(";").str[0].tolist() == ["memory_79", "memory_80"]
