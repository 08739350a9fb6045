"""Keys of a study that change neither its runs nor its fingerprint."""

import json

import pytest

from qladder.workflow.store.paths import ARCHIVE_DIRECTORY, RUNS_DIRECTORY
from qladder.workflow.studies.spec import RunSpec

CLAIM = {"better": "r2d2-bandit", "than": "dqn", "games": None, "statistic": None}


@pytest.mark.parametrize("has_run_directories", [True, False])
def test_an_edited_claim_changes_only_the_manifest(workspace, has_run_directories):
    expected = workspace.read_tables()
    if not has_run_directories:
        workspace.remove_run_directories()
        workspace.gather()
    assert workspace.load_layout().is_gathered
    assert not workspace.load_layout(claims=[CLAIM]).is_gathered
    workspace.gather(claims=[CLAIM])
    assert workspace.load_layout(claims=[CLAIM]).is_gathered
    actual = workspace.read_tables()
    old_manifest, manifest = (json.loads(each.pop("study.json")) for each in (expected, actual))
    assert actual == expected and not ARCHIVE_DIRECTORY.exists()
    assert (manifest["claims"], manifest["fingerprint"]) == ([CLAIM], old_manifest["fingerprint"])


def test_changed_job_options_are_written_to_the_specs(workspace):
    run_ids = workspace.load_layout().study.runs
    for overrides in ({"keep_checkpoint": True, "wandb": "lab"}, {}):
        workspace.load_layout(**overrides).write_job_files()
        for spec in (RunSpec.load(RUNS_DIRECTORY / run_id) for run_id in run_ids):
            expected = bool(overrides), overrides.get("wandb")
            assert (spec.keep_checkpoint, spec.wandb_project) == expected
