"""The ranking of a sweep, its figure, and the generated methods."""

import pytest
from scipy import stats
from synthetic import SyntheticStudy

from qladder.agents.errors import UserError
from qladder.workflow.analysis.formats import read_csv
from qladder.workflow.analysis.results import Results
from qladder.workflow.papers.sweeps.experiments import SENSITIVITY
from qladder.workflow.rendering.export import draw_figure
from qladder.workflow.report import derive_tables

KEYS = ("target.n_steps", "target.double")
LEVELS = {(1, False): 0.2, (1, True): 0.4, (3, False): 0.9, (3, True): 0.7}


def make_study(**scale):
    study = SyntheticStudy(**scale).add_runs("dqn", ["catch"], 0.5, evaluation_epsilon=0.05)
    return study.add_sweep("mine", LEVELS, ["catch"], KEYS)


def test_points_are_ranked_with_t_intervals(tmp_path):
    study = make_study(seed_count=5).add_sweep("rate", {(1e-4,): 0.3}, ["catch"], ["options.rate"])
    derive_tables(study.write(tmp_path))
    table = read_csv(tmp_path / "sweeps.csv")
    assert ",".join(table) == (
        "sweep,rank,agent,target.n_steps,target.double,options.rate,seeds,statistic,value,low,high"
    )
    assert table["rank"].tolist() == [1, 2, 3, 4, 1]
    assert table[list(KEYS)][:4].values.tolist() == [[3, False], [3, True], [1, True], [1, False]]
    runs = Results(tmp_path).runs
    scores = runs.loc[runs["agent"] == table["agent"][0], "late_hns"]
    expected = stats.ttest_1samp(scores, 0).confidence_interval()
    assert table.loc[0, ["low", "high"]].tolist() == pytest.approx(list(expected), abs=0.002)
    assert "| rate | 1 |  |  | 1e-4 | 5 |" in (tmp_path / "sweeps.md").read_text()


def test_the_figure_of_a_grid_has_the_means_over_the_other_settings(tmp_path):
    drawing = draw_figure(SENSITIVITY, Results(make_study(noise=0).write(tmp_path)))
    steps_ax, double_ax = drawing.figure.axes
    assert steps_ax.lines[0].get_ydata() == pytest.approx([0.3, 0.8])
    assert double_ax.lines[0].get_ydata() == pytest.approx([0.55, 0.55])
    assert [label.get_text() for label in double_ax.get_xticklabels()] == ["false", "true"]
    assert drawing.data.set_index("agent")["value"]["dqn"] == pytest.approx(0.5)


def test_the_figure_of_a_random_search_has_a_log_axis(tmp_path):
    levels = {(10 ** (-step / 4),): 1 - abs(step - 7) / 10 for step in range(12)}
    study = SyntheticStudy(noise=0).add_sweep("mine", levels, keys=["optimiser.learning_rate"])
    (ax,) = draw_figure(SENSITIVITY, Results(study.write(tmp_path))).figure.axes
    (best,) = (line for line in ax.lines if line.get_marker() == "*")
    assert ax.get_xscale() == "log"
    assert best.get_xydata()[0] == pytest.approx([10**-1.75, 1])


def test_methods_and_hyperparameters_follow_from_the_tables(tmp_path):
    derive_tables(make_study().write(tmp_path, claims=[{"better": "dqn", "than": "random"}]))
    paragraph = (tmp_path / "methods.md").read_text()
    for expected in (
        "We trained DQN and mine (based on DQN) on catch for 1M frames, with 3 seeds",
        "(15 runs)",
        r"4 settings of target.n\_steps and target.double",
        "4 evaluations of 10 episodes",
        "Holm's correction",
        "15.0 minutes",
    ):
        assert expected in paragraph
    assert r"random (0\%) to optimal (100\%)" in (tmp_path / "methods.tex").read_text()
    values = read_csv(tmp_path / "hyperparameters.csv").set_index(["agent", "setting"])["value"]
    assert (values["dqn", "target.n_steps"], values["mine", "target.n_steps"]) == ("1", "1, 3")
    assert not {"replay.alpha", "atari.pixels"} & set(values["dqn"].index)
    printed = (tmp_path / "hyperparameters.md").read_text()
    assert "| target.double | false, true | mine |" in printed
    assert "| target.discount | 0.99 | all |" in printed
    assert "network.lstm" not in printed


def test_the_ranking_is_removed_with_its_sweep(tmp_path):
    derive_tables(make_study().write(tmp_path))
    (tmp_path / "sweeps.md").write_text("my notes")
    derive_tables(SyntheticStudy().add_runs("dqn").write(tmp_path))
    assert [path.name for path in tmp_path.glob("sweeps.*")] == ["sweeps.md"]


def test_a_users_methods_file_is_kept(tmp_path):
    make_study().write(tmp_path)
    (tmp_path / "methods.tex").write_text("my methods")
    with pytest.raises(UserError, match=r"methods\.tex was not written by qladder"):
        derive_tables(tmp_path)
    assert (tmp_path / "methods.tex").read_text() == "my methods"
