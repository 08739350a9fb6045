import pandas as pd
import pytest
from matplotlib.text import Text
from PIL import Image
from synthetic import AUXILIARY_TABLES, SyntheticStudy, make_complete_study

from qladder.agents.errors import UserError
from qladder.agents.presets import PRESETS
from qladder.workflow.analysis.formats import read_csv
from qladder.workflow.analysis.results import Results
from qladder.workflow.papers.catalogue import FIGURES, list_supported_figures
from qladder.workflow.papers.dueling.improvement import compute_improvements
from qladder.workflow.rendering.export import draw_figure, render_figure_files
from qladder.workflow.rendering.styles import PRESET_STYLES, assign_styles
from qladder.workflow.rendering.theme import use_theme
from qladder.workflow.report import write_figure, write_files

GENERAL_FIGURES = {"learning_curves", "aggregate_scores", "performance_profiles"}
FIVE_GAMES = ("pong", "breakout", "alien", "boxing", "hero")


@pytest.fixture(scope="module")
def noiseless_results(tmp_path_factory):
    study = make_complete_study(noise=0)
    return Results(study.write(tmp_path_factory.mktemp("noiseless_results")))


@pytest.fixture(scope="module")
def zero_score_tables(tmp_path_factory):
    """One seed, one evaluation, and every score and value zero."""
    study = make_complete_study(
        games=FIVE_GAMES, seed_count=1, point_count=1, noise=0, frames=20_000_000
    )
    for row in study.evaluations:
        row[2] = row[-1] = row[-2] = 0
    return study.write(tmp_path_factory.mktemp("zero_score_tables"))


def get_figure_text(drawing):
    return " ".join(" ".join(text.get_text().split()) for text in drawing.figure.findobj(Text))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", FIGURES)
def test_every_figure_draws_from_minimal_tables(zero_score_tables, tmp_path, name):
    write_files(tmp_path, render_figure_files(FIGURES[name], Results(zero_score_tables)))
    with Image.open(tmp_path / f"{name}.png") as image:
        assert len(image.convert("L").getcolors()) > 50
    assert (tmp_path / f"{name}.pdf").read_bytes().startswith(b"%PDF")
    assert len(read_csv(tmp_path / f"{name}.csv")) > 0


@pytest.mark.parametrize(
    ("name", "rows", "column", "expected", "expected_text"),
    [
        (
            "learning_curves",
            "agent == 'dqn' and game == 'pong' and frames == 1e6",
            "value",
            0.48,
            "pong, breakout; 3 seeds; 1M frames; reduced",
        ),
        (
            "aggregate_scores",
            "agent == 'double' and statistic == 'iqm'",
            "value",
            0.75,
            "57-game table",
        ),
        ("aggregate_scores", "agent == 'per' and baseline == 'dqn'", "value", 1, "PER > DQN"),
        ("performance_profiles", "agent == 'dqn' and threshold > 0.61", "value", 0, "Final score"),
        ("iqm_curves", "agent == 'double' and frames == 5e5", "value", 0.375, "Double DQN"),
        (
            "reproduction",
            "agent == 'nnabla-rl' and frames == 3e6",
            "value",
            -15.3,
            "3 runs of nnabla-rl's DQN",
        ),
        ("mastery", "frames == 1e6", "value", -20.7 + 1.1 * 35.3, "Minutes a run: 1, on cpu"),
        ("precision", "frames == 1e6", "value", -3.05, "DQN precision=auto ran in bfloat16"),
        ("overestimation_polynomials", "row == 2 and curve == 'max_bias'", "value", 3.35, "+3.35"),
        (
            "overestimation_atari",
            "agent == 'dqn' and quantity == 'true_return'",
            "value",
            1.2,
            "reduced",
        ),
        (
            "per_game_improvement",
            "source == 'runs' and agent == 'double'",
            "improvement",
            0.15,
            "Double DQN over DQN higher on 2 of 2",
        ),
        ("challenging_set", "agent == 'ngu' and frames == 5e5", "value", 0.3, "Stand-in"),
        (
            "beta_gridworld",
            "not separate and role == 'exploit' and beta == 1",
            "value",
            0.3,
            "not the paper's 15x15 room",
        ),
        ("bptt_window", "trace_steps == 160 and frames == 1e6", "value", 0.8, "(stand-in)"),
        ("bandit_ablation", "agent == 'r2d2-bandit' and frames == 1e6", "value", 0.7, "Stand-in"),
        ("best_arm", "game == 'maze'", "value", 25, "stand-in"),
        (
            "cliffwalk",
            "method == 'uniform' and states == 8",
            "value",
            20 * 256,
            "2 to 8 states; 3 seeds",
        ),
        (
            "corridor",
            "architecture == 'single' and updates == 10",
            "value",
            500 / 11**0.5,
            "3 seeds; 1k updates",
        ),
    ],
)
def test_figures_draw_the_right_numbers_and_state_their_scale(
    noiseless_results, name, rows, column, expected, expected_text
):
    drawing = draw_figure(FIGURES[name], noiseless_results)
    drawn = drawing.data.query(rows)[column].tolist()
    assert drawn
    assert drawn == pytest.approx([expected] * len(drawn))
    assert expected_text in get_figure_text(drawing)


@pytest.mark.parametrize(
    ("study", "names"),
    [
        (SyntheticStudy(), set()),
        (SyntheticStudy().add_runs("r2d2", ["catch"]), GENERAL_FIGURES),
        (
            SyntheticStudy().add_runs("dqn"),
            GENERAL_FIGURES | {"overestimation_atari"},
        ),
        (
            SyntheticStudy(frames=20_000_000).add_runs("dqn", FIVE_GAMES),
            GENERAL_FIGURES
            | {"iqm_curves", "published_comparison", "games_above_human", "overestimation_atari"},
        ),
        (
            SyntheticStudy().add_runs("dqn", experiment="overestimation_atari"),
            {"overestimation_atari"},
        ),
        (
            SyntheticStudy().add_runs("ngu", ["maze"]).add_runs("agent57", ["maze"]),
            GENERAL_FIGURES | {"per_game_improvement", "challenging_set", "best_arm"},
        ),
        (
            SyntheticStudy()
            .add_runs("r2d2", ["alien"])
            .add_runs("long", ["alien"], preset="r2d2", trace_steps=160),
            GENERAL_FIGURES | {"per_game_improvement", "bptt_window"},
        ),
        (
            SyntheticStudy().add_runs("r2d2-retrace", ["catch"]).add_runs("r2d2-bandit", ["catch"]),
            GENERAL_FIGURES | {"per_game_improvement", "bandit_ablation", "best_arm"},
        ),
    ],
)
def test_a_study_gets_the_figures_that_its_runs_support(tmp_path, study, names):
    assert set(list_supported_figures(study.runs, [])) == names
    results = Results(study.write(tmp_path))
    assert all(len(draw_figure(FIGURES[name], results).data) for name in names)


def test_the_improvement_figure_pairs_agents_only_with_their_papers_baselines(tmp_path):
    study = SyntheticStudy()
    for agent in ("dqn", "double", "per", "dueling", "dueling-per"):
        study.add_runs(agent)
    study.add_runs("mine", preset="double", changes={"envs": 4})
    drawing = draw_figure(FIGURES["per_game_improvement"], Results(study.write(tmp_path)))
    pairs = drawing.data[["agent", "baseline"]].to_numpy().tolist()
    assert pairs == [["double", "dqn"], ["mine", "dqn"]]
    assert "mine and DQN differ in envs, target.double." in drawing.note


@pytest.mark.parametrize(
    ("name", "baseline", "treatment"),
    [
        ("per_game_improvement", "dqn", "double"),
        ("overestimation_atari", "dqn", "double"),
        ("challenging_set", "ngu", "agent57"),
        ("bandit_ablation", "r2d2-retrace", "r2d2-bandit"),
    ],
)
def test_a_figure_names_the_confounds_of_its_comparisons(tmp_path, name, baseline, treatment):
    def get_note(changes):
        study = SyntheticStudy().add_runs(baseline).add_runs(treatment, changes=changes)
        return draw_figure(FIGURES[name], Results(study.write(tmp_path))).note

    assert "Confounded" not in get_note({})
    assert f"{treatment} and {baseline} also differ in envs." in get_note({"envs": 64})


def test_improvement_is_relative_to_the_better_of_baseline_and_human():
    rows = pd.DataFrame(
        [[30, 20, 10, 50], [150, 110, 10, 50]], columns=["a", "b", "random", "human"]
    )
    improvements = compute_improvements(rows["a"], rows["b"], rows[["random", "human"]])
    assert improvements.tolist() == pytest.approx([0.25, 0.4])


def test_a_full_study_supports_every_figure():
    study = make_complete_study(games=FIVE_GAMES, frames=20_000_000)
    assert list_supported_figures(study.runs, AUXILIARY_TABLES) == list(FIGURES)
    assert list_supported_figures([], ["cliffwalk"]) == ["cliffwalk"]


def test_a_figures_own_runs_come_before_the_main_grid(tmp_path):
    study = SyntheticStudy().add_runs("per").add_runs("dqn", experiment="overestimation_atari")
    drawing = draw_figure(FIGURES["overestimation_atari"], Results(study.write(tmp_path)))
    assert set(drawing.data["agent"]) == {"dqn"}


def test_agents_with_no_game_in_common_give_a_note_and_no_numbers(tmp_path):
    study = SyntheticStudy().add_runs("dqn", ["pong"]).add_runs("double", ["alien"])
    drawing = draw_figure(
        FIGURES["aggregate_scores"], Results(study.write(tmp_path, missing=["some"]))
    )
    assert drawing.data.empty
    assert "Nothing to draw" in get_figure_text(drawing)


def test_a_name_is_drawn_verbatim(tmp_path):
    name = r"_mine $\frac$"
    results = Results(SyntheticStudy().add_runs(name).write(tmp_path))
    with use_theme():
        figure = draw_figure(FIGURES["learning_curves"], results).figure
        figure.draw_without_rendering()
    assert figure.legends[0].get_texts()[0].get_text() == name


def test_redrawing_gives_the_same_bytes(zero_score_tables, tmp_path):
    for directory in "ab":
        write_figure("best_arm", zero_score_tables, tmp_path / directory)
    paths = [path.relative_to(tmp_path / "a") for path in (tmp_path / "a").rglob("*.*")]
    assert len(paths) == 6
    for path in paths:
        assert (tmp_path / "a" / path).read_bytes() == (tmp_path / "b" / path).read_bytes()


def test_every_agent_has_a_distinct_style():
    assert set(PRESETS) <= PRESET_STYLES.keys()
    agents = [*PRESET_STYLES, *(f"mine-{number}" for number in range(40))]
    assert len(set(assign_styles(agents).values())) == len(agents)
    styles = assign_styles(["dqn", "mine", "double"])
    assert len({styles[agent].color for agent in ("dqn", "mine", "double")}) == 3


def test_an_unknown_figure_is_named(zero_score_tables, tmp_path):
    with pytest.raises(UserError, match="Did you mean 'corridor'"):
        write_figure("coridor", zero_score_tables, tmp_path)
