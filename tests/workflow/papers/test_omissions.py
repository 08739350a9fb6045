"""A figure shows its uncertainty, and omits what is empty, repeated or not comparable."""

import pytest
from scipy import stats
from synthetic import SyntheticStudy

from qladder.agents.envs.games import ATARI57
from qladder.workflow.analysis.grid import Grid
from qladder.workflow.analysis.results import Results
from qladder.workflow.analysis.summaries import build_per_game_table, build_summary_table
from qladder.workflow.papers.catalogue import FIGURES
from qladder.workflow.rendering.export import draw_figure

FIVE_GAMES = ("pong", "breakout", "alien", "boxing", "hero")


@pytest.fixture
def draw(tmp_path):
    return lambda name, study, **manifest: draw_figure(
        FIGURES[name], Results(study.write(tmp_path, **manifest))
    )


def make_pair_study(games=("pong", "alien"), level=0.9, **scale):
    return SyntheticStudy(**scale).add_runs("dqn", games, 0.3).add_runs("double", games, level)


def list_titles(drawing):
    return [ax.get_title() for ax in drawing.figure.axes]


def test_two_seeds_give_no_interval_and_no_probability_of_improvement(draw):
    drawing = draw("aggregate_scores", make_pair_study(seed_count=2))
    assert drawing.data["low"].isna().all()
    assert "probability_of_improvement" not in set(drawing.data["statistic"])
    assert "A probability of improvement needs 3 seeds" in drawing.note


@pytest.mark.parametrize(
    ("study", "expected"),
    [
        (make_pair_study(["pong"]), {"mean"}),
        (make_pair_study(), {"iqm", "mean"}),
        (make_pair_study(FIVE_GAMES, 1.5), {"median", "iqm", "mean", "optimality_gap"}),
    ],
)
def test_an_aggregate_that_repeats_the_mean_is_omitted(draw, study, expected):
    data = draw("aggregate_scores", study).data
    assert set(data["statistic"]) == {*expected, "probability_of_improvement"}


def test_a_best_snapshot_that_is_the_final_score_is_omitted(draw):
    assert list_titles(draw("performance_profiles", make_pair_study())) == ["Final score"]
    assert len(list_titles(draw("performance_profiles", make_pair_study(level=-1)))) == 2


@pytest.mark.parametrize(("level", "quantity_count"), [(0.9, 1), (1.5, 3)])
def test_games_above_human_are_counted_only_if_there_are_any(draw, level, quantity_count):
    data = draw("games_above_human", make_pair_study(FIVE_GAMES, level)).data
    assert data["quantity"].nunique() == quantity_count
    assert set(data["agent"]) == {"dqn", "double", "DER", "DrQ(ε)"}  # published at 400k frames


def test_published_scores_appear_only_for_agents_with_a_comparable_budget(draw):
    study = SyntheticStudy().add_runs("dqn").add_runs("dueling", frames=20_000_000)
    drawing = draw("published_comparison", study)
    assert drawing.data[["agent", "published_score"]].to_numpy().tolist() == [["dueling", 21]]
    assert "Published Dueling:\n200M frames" in list_titles(drawing)[0]


def test_published_improvements_appear_only_at_a_comparable_budget(draw):
    def draw_improvement(frames):
        study = SyntheticStudy(seed_count=1, point_count=1, frames=frames)
        study.add_runs("double-tuned", ATARI57).add_runs("dueling", ATARI57)
        return draw("per_game_improvement", study)

    assert set(draw_improvement(800_000).data["source"]) == {"runs"}
    assert list_titles(draw_improvement(200_000_000))[1].endswith("higher on 46 of 57")


def test_improvements_have_welchs_interval(draw, tmp_path):
    (row,) = draw("per_game_improvement", make_pair_study(["pong"])).data.to_dict("records")
    scores = Results(tmp_path).runs.groupby("agent")["run_best_hns"].agg(list)
    expected = stats.ttest_ind(
        scores["double"], scores["dqn"], equal_var=False
    ).confidence_interval()
    assert (row["low"], row["high"]) == pytest.approx(expected, abs=0.003)


def test_improvements_are_drawn_for_the_pairs_that_a_study_claims(draw):
    study = make_pair_study().add_runs("mine", ["pong", "alien"], preset="double")
    data = draw("per_game_improvement", study, claims=[{"better": "mine", "than": "double"}]).data
    pairs = data[["agent", "baseline"]].drop_duplicates().to_numpy().tolist()
    assert pairs == [["mine", "double"], ["double", "dqn"]]


@pytest.mark.parametrize("games", [["maze", "catch"], ["solaris", "skiing"]])
def test_only_atari_runs_stand_beside_published_bars(draw, games):
    study = SyntheticStudy(frames=10**10).add_runs("ngu", games).add_runs("agent57", games)
    drawing = draw("challenging_set", study)
    assert ("Agent57" in set(drawing.data["agent"])) == ("solaris" in games)
    assert "challenging" not in FIGURES["challenging_set"].title + drawing.note


def test_bptt_windows_differ_in_colour_dashes_and_marker(draw):
    drawing = draw("bptt_window", SyntheticStudy().add_window_runs(["memory_40"]))
    for ax in drawing.figure.axes:
        short, long = ax.lines[:2]
        assert short.get_color() != long.get_color()
        assert short.get_linestyle() != long.get_linestyle()
        assert short.get_marker() != long.get_marker()


def test_tables_have_spreads_and_the_best_in_bold(tmp_path):
    study = make_pair_study(["catch"], level=1.5, point_count=1, noise=0)
    for row, score in zip(study.evaluations, (0.1, 0.2, 0.3), strict=False):
        row[2] = score
    grid = Grid.from_main_runs(Results(study.write(tmp_path)))
    per_game = build_per_game_table(grid, "final")
    assert "| Catch | 0.20 ± 0.10 (20%) | **1.5 ± 0.0 (150%)** |" in per_game.to_markdown()
    summary = build_summary_table(grid, "final")
    assert list(summary.formatted) == ["Agent", "Runs", "Mean", "Optimality gap"]
    assert summary.bold_cells == {(1, 2), (1, 3)}
