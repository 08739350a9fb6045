from pathlib import Path

import pytest
import yaml
from synthetic import SyntheticStudy

from qladder.agents.errors import UserError
from qladder.workflow.confirm import confirm
from qladder.workflow.store.layout import Layout
from qladder.workflow.store.manifest import REQUIRED_FILENAMES, Manifest
from qladder.workflow.study import Study

PATH, OUTPUT_PATH = Path("idea.yaml"), Path("idea-confirm.yaml")
SWEPT_ENTRY = {"name": "mine", "extends": "dqn", "target.n_steps": [1, 3, 5]}
STUDY = {
    "extends": "small",
    "games": "catch",
    "agents": [{"name": "double", "seeds": [1, 1200]}, SWEPT_ENTRY],
    "seeds": 4,
    "claims": [{"better": "mine", "than": "double", "statistic": "iqm"}],
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def finish_study(**overrides):
    """Write the study and synthetic tables, in which the second point of each sweep is best."""
    PATH.write_text(yaml.safe_dump(STUDY | overrides))
    study, synthetic, points = Study.load([PATH]), SyntheticStudy(seed_count=1), {}
    for row in study.rows:
        agents = points.setdefault(row["sweep"], {})
        level = 0.9 if agents.setdefault(row["agent"], len(agents)) == 1 else 0.5
        synthetic.add_runs(games=[row["game"]], level=level, **row | {"changes": None})
    synthetic.sweeps = study.sweeps
    directory = synthetic.write(Path("results/idea"))
    contents = {name: (directory / name).read_bytes() for name in REQUIRED_FILENAMES}
    manifest = Manifest.create(Layout(study).plan, contents)
    (directory / "study.json").write_bytes(manifest.serialize())
    return study


def get_configs(study):
    """By agent, its config without the seed."""
    return {spec.agent: spec.config.model_dump(exclude={"seed"}) for spec in study.main_runs}


def load_confirmation(path=OUTPUT_PATH):
    study = Study.load([path])
    study.check_settings_are_read(study.runs)
    assert study.sweeps == {}
    return study


def test_the_best_point_meets_the_other_agents_on_fresh_seeds(capsys):
    sweep = finish_study()
    confirm(PATH)
    study, configs = load_confirmation(), get_configs(sweep)
    assert get_configs(study) == {
        "double": configs["double"],
        "mine": configs["mine[target.n_steps=3]"],
    }
    assert [spec.config.seed for spec in study.main_runs] == [2000, 2001, 2002, 2003] * 2
    assert (study.name, study.claims) == ("idea-confirm", sweep.claims)
    assert "qladder run --configfile idea-confirm.yaml" in capsys.readouterr().out


RANGE_ENTRY = {"name": "dqn", "optimiser.learning_rate": {"log_uniform": [1e-6, 1e-5]}}


@pytest.mark.parametrize(
    ("overrides", "expected_indices"),
    [
        ({"agents": [RANGE_ENTRY | {"samples": 3}]}, {"dqn": 1}),
        ({"agents": ["dqn", "per"], "replay.alpha": [0.2, 0.4]}, {"dqn": 1, "per": 3}),
        (
            {"agents": ["dqn", {"name": "dqn", "replay.capacity_steps": ["10k", "20k"]}]},
            {"dqn": 0, "dqn[replay.capacity_steps=20k]": 2},
        ),
    ],
)
def test_ranges_top_level_sweeps_and_shared_names(overrides, expected_indices):
    configs = list(get_configs(finish_study(claims=[], **overrides)).values())
    confirm(PATH)
    expected = {agent: configs[index] for agent, index in expected_indices.items()}
    assert get_configs(load_confirmation()) == expected


def test_a_point_that_a_claim_names_is_kept():
    first, best = "mine[target.n_steps=1]", "mine[target.n_steps=3]"
    finish_study(claims=[{"better": name, "than": first} for name in (best, "mine")])
    Path("other").mkdir()
    confirm(PATH, Path("other/again.yaml"), seed_count=7)
    study = load_confirmation(Path("other/again.yaml"))
    assert [(claim["better"], claim["than"]) for claim in study.claims] == [("mine", first)]
    assert len(study.main_runs) == 3 * 7


def test_an_existing_file_never_changes():
    finish_study()
    confirm(PATH)
    expected = OUTPUT_PATH.read_bytes()
    confirm(PATH)
    with pytest.raises(UserError, match="exists and would change"):
        confirm(PATH, seed_count=5)
    assert OUTPUT_PATH.read_bytes() == expected


@pytest.mark.parametrize(
    ("edits", "options", "message"),
    [
        ({"seeds": 5}, {}, "does not hold the complete results"),
        ({"study": "unstarted"}, {}, "Run `qladder run --configfile idea.yaml` first"),
        ({"agents": ["dqn"], "claims": []}, {}, "no sweep to confirm"),
        ({}, {"seed_count": 2}, "--seeds must be 3 to 1000"),
        ({}, {"output_path": PATH}, "the sweep's name"),
        ({}, {"output_path": Path("missing/x.yaml")}, "Could not write"),
    ],
)
def test_bad_input_gives_one_line(edits, options, message):
    finish_study()
    PATH.write_text(yaml.safe_dump(STUDY | edits))
    with pytest.raises(UserError, match=message):
        confirm(PATH, **options)
    assert not OUTPUT_PATH.exists()
