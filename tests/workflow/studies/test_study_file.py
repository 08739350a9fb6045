import re
import shutil
from pathlib import Path

import pytest

from qladder.agents.errors import UserError
from qladder.workflow.store.layout import Layout
from qladder.workflow.studies.spec import RunSpec
from qladder.workflow.studies.study_file import find_study
from qladder.workflow.studies.study_yaml import parse_overrides
from qladder.workflow.study import Study

INPUTS = Path(__file__).parent / "inputs"
GRID = "games: pong\nagents: dqn\n"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load_study(text, *arguments, filename="mine.yaml"):
    Path(filename).write_text(text)
    study = Study.load([Path(filename)], parse_overrides(arguments))
    assert study.rows
    return study


def get_column(study, name):
    return [row[name] for row in study.rows]


def test_a_valid_file_loads():
    assert get_column(Study.load([INPUTS / "tiny.yaml"]), "seed") == [1, 2]


@pytest.mark.parametrize(
    ("filename", "message"),
    [
        ("duplicate_key.yaml", "line 5: duplicate key 'optimiser', first given on line 4"),
        ("aliases.yaml", "expand to more than 100,000 values"),
        ("aliases_in_a_list.yaml", "expand to more than 100,000 values"),
    ],
)
def test_invalid_files_are_rejected(filename, message):
    with pytest.raises(UserError, match=message):
        Study.load([INPUTS / filename])


def test_a_run_that_would_never_learn_is_rejected_unless_nothing_is_trained():
    with pytest.raises(UserError, match=r"dqn \(reduced\) on pong.*replay\.start_frames"):
        _ = Layout(Study.load([INPUTS / "never_learns.yaml"])).missing_run_ids
    assert Layout(Study.load([INPUTS / "never_learns.yaml"], {"partial": True})).missing_run_ids


@pytest.mark.parametrize(
    ("addition", "message"),
    [
        ("replay: {alpha: 1, alpha: 2}", "line 3: duplicate key 'replay.alpha'"),
        ("replay.alpha: 1\nreplay:\n  alpha: 2", "line 5: duplicate key 'replay.alpha'"),
        ("families: {dqn: {envs: 2}, DQN: {envs: 4}}", "family dqn is given in two spellings"),
        ("options: &loop {again: *loop}", "expand to more than"),
        ("envs: " + "[" * 600 + "]" * 600, "nested too deeply"),
        ("envs: !!int many", "not valid YAML"),
        ("frames: 1:30", "Bad value '1:30' for frames"),
        ("frames: 2027-01-07", "Bad value '2027-01-07' for frames"),
        ("frames: yes", "for frames: should be a number"),
        ("seeds: 1.000", "Bad value '1.000' for seeds"),
        ("on: 3", "Unknown key 'on'"),
    ],
    ids=lambda text: text[:20],
)
def test_ambiguous_yaml_is_rejected_in_one_line(addition, message):
    with pytest.raises(UserError, match=re.escape(message)) as caught:
        load_study(GRID + addition)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("source", [(GRID + "frames: 500.000",), (GRID, "frames=500.000")])
def test_a_dot_that_may_separate_thousands_is_rejected(source):
    with pytest.raises(UserError, match=r"'500\.000' for frames"):
        load_study(*source)


def test_leading_zeros_are_decimal():
    assert get_column(load_study(GRID + "seeds: [010, 08, 007]"), "seed") == [10, 8, 7]
    assert get_column(load_study(GRID, "seeds=[010, 08]"), "seed") == [10, 8]
    assert len(load_study(GRID + "seeds: 010").runs) == 10
    assert get_column(load_study(GRID + "frames: 0400000"), "frames") == [400_000]


@pytest.mark.parametrize("name", ["no", "on", "true", "007", "1.10", "1_000", "2027-01-07", "0x10"])
def test_names_stay_as_typed(name):
    study = load_study(f"study: {name}\ngames: pong\nagents: [{{name: {name}, extends: dqn}}]")
    assert [study.name, *get_column(study, "agent")] == [name, name]
    assert load_study(GRID, f"study={name}").name == name


@pytest.mark.parametrize(
    ("key", "values", "labels"),
    [
        ("target.discount", "[1.000, 0.990, 9e-1]", ["1.0", "0.99", "9e-1"]),
        ("target.double", "[yes, false]", ["True", "False"]),
        ("envs", "[1_000, 02, 2k]", ["1000", "2", "2k"]),
    ],
)
def test_sweep_labels_show_values(key, values, labels):
    study = load_study(f"{GRID}{key}: {values}")
    assert get_column(study, "agent") == [f"dqn[{key}={label}]" for label in labels]


def test_untyped_options_keep_their_yaml_types():
    Path("mine.yaml").write_text("options: {scale: 1.000, on: yes, count: 3}")
    settings = Study.load([Path("mine.yaml")]).layers[0].settings
    assert repr(settings) == "{'options.scale': 1.0, 'options.on': True, 'options.count': 3}"


def test_a_merge_key_may_be_overridden():
    agents = "[&a {name: a, extends: dqn, frames: 1M}, {<<: *a, name: b, frames: 2M}]"
    assert get_column(load_study(f"games: pong\nagents: {agents}"), "frames") == [10**6, 2 * 10**6]


def test_a_file_named_like_a_built_in_study_inherits_nothing():
    for study in (Study.load([INPUTS / "smoke.yaml"]), load_study(GRID + "study: smoke")):
        assert get_column(study, "frames") == [200_000_000]
        assert get_column(study, "reduced") == [False]


def test_a_built_in_study_is_selected_on_the_command_line_or_by_its_file():
    expected = Study.load([], parse_overrides(["study=Smoke"]))
    assert expected.name == "smoke" and set(get_column(expected, "frames")) == {2400}
    assert Study.load([find_study("smoke")]).fingerprint == expected.fingerprint
    assert load_study("memory_gb: 4", "study=smoke").fingerprint == expected.fingerprint


def test_a_file_name_with_braces_needs_a_study_name():
    with pytest.raises(UserError, match=re.escape("cannot be called 'a{b}'")):
        load_study(GRID, filename="a{b}.yaml")
    assert load_study(GRID + "study: ab", filename="a{b}.yaml").name == "ab"


def test_overrides_merge_and_stay_text():
    arguments = ["replay={alpha: 0.50}", "replay={eta: 1}", "frames=1e6", "games="]
    expected = {"replay": {"alpha": "0.50", "eta": "1"}, "frames": "1e6", "games": None}
    assert parse_overrides(arguments) == expected


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("smoke", "takes KEY=VALUE"),
        ("replay.alpha=1", "no dot in KEY"),
        ("replay={alpha: 1, alpha: 2}", "duplicate key 'alpha'"),
        ("games=[pong", "not valid YAML"),
    ],
)
def test_invalid_overrides_are_rejected(argument, message):
    with pytest.raises(UserError, match=message):
        parse_overrides([argument])


def test_a_run_spec_is_verified_against_its_directory():
    (spec,) = load_study(GRID).runs.values()
    spec.save(directory := Path(spec.name))
    assert RunSpec.load(directory) == spec
    with pytest.raises(UserError, match=f"describes run {spec.name}, not other"):
        RunSpec.load(shutil.copytree(directory, Path("other")))
    (directory / "spec.json").write_text('{"agent": "dq')
    with pytest.raises(UserError, match=r"spec\.json is missing or corrupt"):
        RunSpec.load(directory)
