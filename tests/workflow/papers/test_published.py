import pandas as pd
import pytest
from synthetic import SyntheticStudy

from qladder.agents.envs.games import ATARI57, SETS
from qladder.workflow.analysis.formats import read_csv
from qladder.workflow.analysis.normalisation import load_baselines, normalise_scores
from qladder.workflow.papers import published, relatives
from qladder.workflow.papers.benchmark.tables import list_published_standings
from qladder.workflow.report import derive_tables


@pytest.fixture(scope="module")
def table_1():
    return pd.DataFrame(list_published_standings(list(ATARI57), "agent57")).set_index("agent")


@pytest.mark.parametrize(
    ("agent", "capped", "mean", "median", "above", "fifth"),
    [
        ("Agent57", 100.00, 4766.25, 1933.49, 57, 116.67),
        ("R2D2 (bandit)", 96.93, 5461.66, 2357.92, 54, 93.25),
        ("MuZero", 89.92, 4998.51, 2041.12, 51, 0.03),
    ],
)
def test_per_game_scores_give_agent57s_table_1(table_1, agent, capped, mean, median, above, fifth):
    row = table_1.loc[agent]
    percent = 100 * row[["capped_mean", "mean", "median", "p5"]].to_numpy()
    assert percent == pytest.approx([capped, mean, median, fifth], abs=0.011)
    assert row["games_above_human"] == above


def test_per_game_scores_give_the_dueling_papers_aggregates(table_1):
    row = table_1.loc["Prioritized dueling"]
    assert (round(100 * row["mean"], 1), round(100 * row["median"], 1)) == (591.9, 172.1)


def test_double_dqns_aggregates_need_the_five_minute_table():
    games = load_baselines("nature2015").index.tolist()
    hns = 100 * published.compute_published_hns(games, "nature2015")["double"]
    assert (hns.mean(), hns.median()) == pytest.approx((330.3, 114.7), abs=0.1)


def test_the_two_human_tables_differ():
    def normalise_alien_score(table):
        references = load_baselines(table)
        return normalise_scores(
            pd.Series({"alien": 7127.7}), references.random, references.human
        ).alien

    assert normalise_alien_score("agent57") == 1
    assert normalise_alien_score("nature2015") == pytest.approx((7127.7 - 227.8) / (6875 - 227.8))


def test_an_agent_without_a_published_score_is_omitted():
    assert "rainbow" in published.compute_published_hns(["pong"])
    assert "rainbow" not in published.compute_published_hns(["pong", "riverraid"])


@pytest.mark.parametrize(
    ("preset", "relative"),
    [
        ("per-rank", "per-rank"),
        ("ngu-separate", "ngu"),
        ("perceiver", "dqn"),
        ("", "dqn"),
        ("rainbow", "rainbow"),
        ("der", "der"),
        ("drq-eps", "drq-eps"),
        ("qr-dqn", "dqn"),
        ("c51", "dqn"),
    ],
)
def test_nearest_published_relative(preset, relative):
    assert relatives.find_published_relative(preset).name == relative


@pytest.mark.parametrize(
    ("agent", "median", "mean"), [("der", 0.161, 0.285), ("drq-eps", 0.313, 0.465)]
)
def test_atari100k_scores_give_the_published_aggregates(agent, median, mean):
    hns = published.compute_published_hns(list(SETS["atari100k"]))[agent]
    assert (hns.median(), hns.mean()) == pytest.approx((median, mean), abs=0.001)


def test_a_subset_of_atari100k_is_compared_by_final_score_per_game_and_in_aggregate(tmp_path):
    # Every curve falls, so the final score is the only statistic that equals `level`.
    study = SyntheticStudy(noise=0, frames=400_000).add_runs("der", ["alien", "pong"], level=-0.2)
    derive_tables(study.write(tmp_path))
    rows = read_csv(tmp_path / "per_game_published.csv")
    assert rows["published_score"].tolist() == [739.9, -19.3]
    assert rows["hns"].tolist() == pytest.approx([-0.2, -0.2])
    assert "| Mean | -20.0% | 5.7% |" in (tmp_path / "per_game_published.md").read_text()
    standings = read_csv(tmp_path / "standings.csv").query("games == 2 and snapshot == 'final'")
    means = standings.set_index("agent")["mean"]
    assert means[["der", "DER"]].tolist() == pytest.approx([-0.2, rows["published_hns"].mean()])


def test_games_without_a_published_score_are_excluded_from_both_aggregates(tmp_path):
    study = SyntheticStudy(noise=0).add_runs("der", ["alien"], 0.1).add_runs("der", ["zaxxon"], 9)
    derive_tables(study.write(tmp_path))
    text = (tmp_path / "per_game_published.md").read_text()
    assert "| Mean | 10.0% | 7.4% |" in text
    assert "(900%) | missing |" in text
