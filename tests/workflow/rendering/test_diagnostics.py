import math

from synthetic import SyntheticStudy

from qladder.agents.envs.games import ATARI57
from qladder.workflow.analysis.results import Results
from qladder.workflow.rendering.diagnostics import MAX_PANEL_COUNT, draw_diagnostics
from qladder.workflow.report import write_page


def draw_by_title(study, directory):
    return dict(draw_diagnostics(Results(study.write(directory))))


def list_panel_titles(drawing):
    return [ax.get_title() for ax in drawing.figure.axes]


def test_each_agent_has_a_panel_for_each_metric_that_it_logged(tmp_path):
    study = SyntheticStudy().add_runs("dqn", ["pong", "alien"]).add_runs("double").add_runs("per")
    study.add_metrics("dqn", ["=custom", "NA", "epsilon", "loss"]).add_metrics("per", ["q_value"])
    drawings = draw_by_title(study, tmp_path)
    assert {title: list_panel_titles(drawing) for title, drawing in drawings.items()} == {
        "DQN": ["loss", "epsilon", "=custom", "NA"],
        "PER": ["q_value"],
    }
    loss_lines = drawings["DQN"].figure.axes[0].lines
    assert [set(line.get_ydata()) for line in loss_lines] == [{3 + 1}] * 2  # the mean seed is 1


def test_nothing_is_drawn_without_finite_values(tmp_path):
    study = SyntheticStudy().add_runs("dqn")
    assert draw_by_title(study, tmp_path) == {}
    study.metrics = [(study.runs[0]["run"], 1, "loss", value) for value in (math.nan, math.inf)]
    write_page(study.write(tmp_path), tmp_path, [])
    assert "Diagnostics" not in (tmp_path / "index.html").read_text()


def test_a_diverging_metric_has_a_labelled_log_axis(tmp_path):
    study = SyntheticStudy().add_runs("dqn")
    study.metrics = [(study.runs[0]["run"], power, "loss", 10.0**power) for power in range(20)]
    (ax,) = draw_by_title(study, tmp_path)["DQN"].figure.axes
    formatter = ax.yaxis.get_major_formatter()
    assert (ax.get_yscale(), formatter(1e3), formatter(1e18)) == ("log", "1k", "1e+18")


def test_experiments_of_one_agent_are_not_pooled(tmp_path):
    study = SyntheticStudy().add_runs("dqn").add_runs("dqn", experiment="mastery", frames=500)
    drawings = draw_by_title(study.add_metrics("dqn", ["loss"]), tmp_path)
    assert list(drawings) == ["DQN", "DQN (mastery)"]


def test_metrics_beyond_the_panel_limit_are_named(tmp_path):
    names = [f"layer_{index:02}" for index in range(MAX_PANEL_COUNT + 1)]
    study = SyntheticStudy(seed_count=1).add_runs("dqn").add_metrics("dqn", names)
    drawing = draw_by_title(study, tmp_path)["DQN"]
    assert list_panel_titles(drawing) == names[:-1]
    assert f"Only in metrics.csv: {names[-1]}" in drawing.note


def test_57_games_add_little_to_the_page(tmp_path):
    study = SyntheticStudy(seed_count=1).add_runs("dqn", ATARI57)
    study.add_metrics("dqn", ["loss", "q_value", "epsilon", "td_error"])
    write_page(study.write(tmp_path), tmp_path, [])
    page = (tmp_path / "index.html").read_text()
    assert page.count("data:image/png") == 1 and len(page) < 200_000
