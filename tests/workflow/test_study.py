import re

import pytest

from qladder.agents import presets
from qladder.agents.errors import UserError
from qladder.workflow.papers import catalogue
from qladder.workflow.study import Study

VALID_STUDY = """
games: [pong, ms_pacman]
agents: [dqn, double-tuned]
seeds: [0, 1]
frames: 2000000
replay.start_frames: 50000
"""


@pytest.fixture
def load_study(tmp_path):
    def load_study(text, encoding="utf-8", **overrides):
        (tmp_path / "mine.yaml").write_text(text, encoding=encoding)
        study = Study.load([tmp_path / "mine.yaml"], overrides)
        assert study.fingerprint
        return study

    return load_study


def load_built_in_study(name, **overrides):
    return Study.load(overrides={"study": name} | overrides)


def test_a_grid_is_games_by_agents_by_seeds(load_study):
    study = load_study(VALID_STUDY)
    assert (study.name, len(study.runs)) == ("mine", 8)
    assert {(row["frames"], row["reduced"]) for row in study.rows} == {(2_000_000, True)}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_in_any_spelling_and_encoding(load_study, encoding):
    typed = """
games: Pong, Ms. Pac-Man, ALE/Pong-v5\r
agents:\r
  - DQN\r
  -\r
  - double_tuned\r
seeds: 2\r
frames: 2M\r
replay: {start_frames: 5e4}\r
"""
    assert load_study(typed, encoding).fingerprint == load_study(VALID_STUDY).fingerprint


def test_the_command_line_overrides_the_file(load_study):
    study = load_study(VALID_STUDY, seeds=["3"], replay={"start_frames": "1k"})
    assert {(s.config.seed, s.config.replay.start_frames) for s in study.runs.values()} == {
        (3, 1000)
    }
    assert {spec.config.envs for spec in load_built_in_study("quick", envs=4).runs.values()} == {4}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("games: [pongg]", "Unknown game 'pongg'. Did you mean 'pong'?"),
        ("agents: [dqm]", "Unknown agent 'dqm'. Did you mean 'dqn'?"),
        ("agents: [{name: mine}]", "Unknown agent 'mine'"),
        ("agents: {dqn: 1}", "for agents: should be a valid list"),
        ("agents: []", "needs `agents`"),
        ("seed: 3", "Did you mean 'seeds'"),
        ("seeds: 0", "for one seed, write [0]"),
        ("seeds: [a]", "Bad value 'a' for seeds.0"),
        ("frame: 3", "Did you mean 'frames'"),
        ("frames: many", "Bad value 'many' for frames"),
        ("envs: []", "must give 1 to"),
        ("extends: quik", "Did you mean 'quick'?"),
        ("extends: mine.yaml", "extends itself"),
        ("study: ../up", "for study"),
        ("study: runs", "cannot be called 'runs'"),
        ("figures: [clifwalk]", "Did you mean 'cliffwalk'?"),
        ("figures: {cliffwalk: {max_state: 3}}", "Did you mean 'max_states'"),
        ("figures: {learning_curves: {seeds: 2}}", "takes no settings"),
        ("families: {dqm: {envs: 2}}", "Unknown agent 'dqm'"),
        ("agents: [{name: dqn, protocol: sticky}]", "must be equal for all agents"),
        ("protocol: [sticky, noop30]", "must be equal for all agents"),
        ("agents: [dqn, {name: dqn, envs: 2}]", "Two agents are called 'dqn'"),
        ("games: [pong", "not valid YAML"),
        ("games: atari57\nseeds: 1000\nenvs: [1, 2]", "may have 100,000 runs"),
    ],
)
def test_invalid_studies_fail_in_one_line(load_study, text, message):
    replaced_keys = tuple(line.partition(":")[0] + ":" for line in text.splitlines())
    kept_lines = [line for line in VALID_STUDY.splitlines() if not line.startswith(replaced_keys)]
    with pytest.raises(UserError, match=re.escape(message)) as error_info:
        load_study("\n".join([*kept_lines, text]))
    assert "\n" not in str(error_info.value)


def test_variants_and_sweeps_share_runs(load_study):
    study = load_study(
        "games: pong\nagents:\n  - double\n  - {name: same, extends: dqn, target.double: true}\n"
        "  - {name: slow, extends: double, target.period_frames: [40k, 400k]}\n"
    )
    labels = ["double", "same", "slow[target.period_frames=40k]", "slow[target.period_frames=400k]"]
    assert [row["agent"] for row in study.rows] == labels
    assert [row["reduced"] for row in study.rows] == [False, True, False, True]
    assert len(study.runs) == 2


def test_the_grid_and_the_studys_name_do_not_rename_runs(load_study):
    assert (
        load_study(VALID_STUDY).runs.keys()
        < load_study(VALID_STUDY, study="other", seeds=3).runs.keys()
    )
    assert (
        load_study(VALID_STUDY)
        .runs.keys()
        .isdisjoint(load_study(VALID_STUDY, precision="float32").runs)
    )


def test_train_and_the_workflow_resolve_the_same_run():
    study = load_built_in_study("quick")
    assert study.single("Dueling", "RoadRunner", 1, {}).name in study.runs


@pytest.mark.parametrize("study", ["smoke", "quick", "small", "paper"])
def test_every_studys_reductions_suit_every_preset(study):
    game = "maze" if study == "small" else "pong"
    names = {
        load_built_in_study(study).single(preset, game, 0, {}).name for preset in presets.PRESETS
    }
    assert len(names) >= len(presets.PRESETS) - 2  # `quick` gives several agents one optimiser


@pytest.mark.parametrize(
    ("name", "unsupported_figures"),
    [
        ("smoke", {"iqm_curves", "games_above_human", "published_comparison"}),
        ("paper", {"sensitivity", "reproduction", "mastery", "precision", "recurrent_atari"}),
    ],
)
def test_these_studies_make_every_figure_that_their_grids_support(name, unsupported_figures):
    study = load_built_in_study(name)
    figures = catalogue.list_supported_figures(study.rows, study.auxiliary_tables)
    assert catalogue.FIGURES.keys() - figures == unsupported_figures


def test_a_reproduction_is_reduced_in_its_budget_alone():
    study = load_built_in_study("quick", figures={"reproduction": {"games": "pong"}})
    (row,) = (row for row in study.rows if row["experiment"] == "reproduction")
    assert row["changes"] == '{"frames": 400000}'


def test_smoke_has_every_agent_and_paper_reduces_none():
    assert {row["preset"] for row in load_built_in_study("smoke").rows} == set(presets.PRESETS)
    main = [row for row in load_built_in_study("paper").rows if row["experiment"] == "main"]
    assert len(main) == 57 * (12 * 3 + 6) and not any(row["reduced"] for row in main)


@pytest.mark.parametrize("name", ["paper", "smoke"])
def test_bptt_windows_share_their_replay_ratio_and_target_period(name):
    rates = {}
    for experiment, spec in load_built_in_study(name).experiment_runs:
        if experiment == "bptt_window":
            config, interval = spec.config, spec.config.learner.every_steps
            replay_ratio = config.learner.batch * config.replay.trace_steps / interval
            period_updates = config.target.period_frames / config.frames_per_step / interval
            rates.setdefault(spec.preset, set()).add((replay_ratio, period_updates))
    assert [len(values) for values in rates.values()] == [1, 1]
    assert name != "paper" or rates == {"r2d2": {(0.8, 2500)}, "agent57": {(0.8, 1500)}}


def test_atari100k_scores_the_final_policy_on_100_episodes_of_26_games():
    study = load_built_in_study("atari100k")
    assert len(study.runs) == 2 * 26 * 5 and not any(row["reduced"] for row in study.rows)
    for config in (spec.config for spec in study.runs.values()):
        assert config.frames == config.evaluation.every_frames == 100_000 * config.frames_per_step
        assert (config.protocol, config.evaluation.episodes) == ("noop30", 100)


def test_r2d2_bandit_adds_only_the_arms_to_r2d2_retrace():
    config = presets.resolve_config("r2d2-bandit", {"game": "pong", "seed": 0})
    assert config.target.returns == "retrace"
    changed_keys = presets.get_changed_settings("r2d2-retrace", config).keys()
    assert changed_keys == {"arms.count", "arms.discounts", "arms.chooser"}


def test_choosing_games_drops_the_inherited_experiments():
    study = load_built_in_study("smoke", games="breakout")
    assert {row["game"] for row in study.rows} == {"breakout"}
    assert "cliffwalk" not in study.auxiliary_tables


@pytest.mark.parametrize(
    ("figures", "expected_agents"),
    [({}, ["dueling"]), ({"saliency": {"agents": "double, r2d2", "games": "pong"}}, ["double"])],
)
def test_saliency_selects_the_feed_forward_agents_named_or_else_a_dueling_one(
    figures, expected_agents
):
    study = load_built_in_study("quick", figures=figures)
    assert [
        study.runs[run].agent for run in study.auxiliary_tables["saliency"]["runs"]
    ] == expected_agents


def test_runs_that_share_a_resolved_config_equal_those_resolved_alone():
    study = load_built_in_study("quick", games="atari57, catch, maze", agents="agent57", seeds=[9])
    for spec in study.runs.values():
        expected = study.single(spec.agent, spec.config.game, 9, {})
        assert (spec.name, spec.describe()) == (expected.name, expected.describe())
