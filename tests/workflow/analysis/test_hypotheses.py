"""The claims that a study declares."""

import pytest
from synthetic import SyntheticStudy

from qladder.workflow.analysis.results import Results
from qladder.workflow.report import evaluate_claims

NO_BASELINES = {"random_score": None, "optimal_score": None}


@pytest.fixture
def evaluate(tmp_path):
    def evaluate_study(study, *claims, figures=()):
        claims = [{"better": "mine", "than": "dqn"} | claim for claim in claims or [{}]]
        return evaluate_claims(Results(study.write(tmp_path, claims=claims, figures=figures)))

    return evaluate_study


def make_study(level, games=("pong",), noise=0.02, **columns):
    study = SyntheticStudy(noise=noise).add_runs("dqn", games, 0.5, **columns)
    return study.add_runs("mine", games, level, preset="dqn", **columns)


@pytest.mark.parametrize("game", ["pong", "catch"])
@pytest.mark.parametrize(
    ("level", "verdict", "label"),
    [
        (0.9, "reproduced", "supported"),
        (0.1, "not reproduced", "contradicted"),
        (0.51, "inconclusive", "inconclusive"),
    ],
)
def test_verdicts_on_atari_and_small_tasks(evaluate, game, level, verdict, label):
    table = evaluate(make_study(level, [game]))
    assert table.data.loc[0, ["paper", "verdict"]].tolist() == ["This study", verdict]
    assert table.formatted[["Claim", "Verdict"]].values.tolist() == [
        ["mine scores higher than DQN", label]
    ]
    assert ("seeds" in table.formatted["Measured"][0]) == (verdict == "inconclusive")


def test_a_claim_gets_the_same_numbers_as_the_papers_claim(evaluate):
    games = ["pong", "alien", "hero"]
    study = SyntheticStudy().add_runs("dqn", games, 0.5).add_runs("double", games, 0.51)
    data = evaluate(study, {"better": "double"}).data
    rows = data[data["claim"].str.startswith("Double DQN scores higher than DQN")]
    assert rows["paper"].tolist() == ["This study", "Double DQN"]
    assert len(rows[["measured", "verdict", "p_value", "seeds_needed"]].drop_duplicates()) == 1


@pytest.mark.parametrize(
    ("claim", "expected"),
    [
        ({}, "Median late score, mine minus dqn: +10.0%"),
        ({"statistic": "mean"}, "Mean late score, mine minus dqn: +40.0%"),
        ({"games": ["hero"]}, "Mean late score, mine minus dqn: +100.0%"),
        ({"than": "random"}, "Median late score, mine minus random: +60.0%"),
    ],
)
def test_games_statistic_and_random_play(evaluate, claim, expected):
    study = make_study(0.6, ["pong", "alien"], noise=0)
    study.add_runs("dqn", ["hero"], 0.5).add_runs("mine", ["hero"], 1.5, preset="dqn")
    assert evaluate(study, claim).data["measured"][0].startswith(expected)


def test_one_game_without_baselines_is_compared_in_raw_scores(evaluate):
    study = make_study(90, ["CartPole-v1"], noise=0, **NO_BASELINES)
    data = evaluate(study, {}, {"than": "random"}).data
    assert data["verdict"][:2].tolist() == ["reproduced", "not run"]
    assert data["measured"][0].startswith("Mean raw late score, mine minus dqn: +89.5 ")


@pytest.mark.parametrize(
    ("study", "claim", "reason"),
    [
        (SyntheticStudy().add_runs("dqn"), {}, "No run of mine on any game"),
        (make_study(1), {"games": ["pong", "hero"]}, "No run of mine on hero"),
        (SyntheticStudy().add_runs("dqn").add_runs("mine", ["hero"]), {}, "no game in common"),
        (make_study(1, ["A-v0", "B-v0"], **NO_BASELINES), {}, "No baselines for A-v0, B-v0"),
    ],
)
def test_a_claim_without_its_runs_says_why(evaluate, study, claim, reason):
    row = evaluate(study, claim).data.iloc[0]
    assert row["verdict"] == "not run"
    assert reason in row["measured"]


@pytest.mark.parametrize("claim", [{}, {"better": "dqn", "than": "mine"}])
def test_a_sweep_is_not_judged_on_its_own_seeds(evaluate, claim):
    study = SyntheticStudy().add_runs("dqn").add_sweep("mine", {(1,): 0.6, (3,): 0.99})
    row = evaluate(study, claim).data.iloc[0]
    assert row[["verdict", "figure", "table"]].tolist() == ["not run", "sensitivity", "sweeps"]
    assert "select mine[target.n_steps=3]" in row["measured"]
    assert "qladder confirm" in row["measured"]


def test_holm_corrects_a_studys_claims_apart_from_the_papers(evaluate):
    study = make_study(0.56).add_toys()
    alone = evaluate(study).data.iloc[0]
    assert 0.01 < alone["p_value"] == alone["holm_p_value"] < 0.05
    assert alone["holm_verdict"] == "reproduced"
    others = [f"copy{index}" for index in range(5)]
    for name in others:
        study.add_runs(name, level=0.5, preset="dqn")
    table = evaluate(study, {}, *({"better": name} for name in others))
    assert table.data["holm_p_value"][0] == pytest.approx(6 * alone["p_value"])
    assert table.data.loc[0, ["verdict", "holm_verdict"]].tolist() == ["reproduced", "inconclusive"]
    assert table.formatted["Holm's correction"][0].startswith("does not survive")


def test_a_papers_claims_are_printed_only_with_its_figure(evaluate):
    study = make_study(0.9).add_toys()
    table = evaluate(study, figures=["corridor"])
    assert table.formatted["Paper"].unique().tolist() == ["This study", "Dueling"]
    assert len(evaluate(study, figures=None).formatted) == len(table.data) > 30
