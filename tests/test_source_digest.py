"""An edit of qladder's own code never reuses the results of the unedited code."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import make_reduced_config

from qladder.agents.errors import UserError
from qladder.agents.source_digest import RECORDED_DIGESTS_PATH
from qladder.agents.training.run import Options, train
from qladder.workflow.record_source import compute_source_digests

ROOT = Path(__file__).parents[1]
PRINT_HASHES = """
from qladder.workflow.store.layout import Layout
from qladder.workflow.study import Study
layout = Layout(Study.load(overrides={"study": "quick"}))
print(min(layout.study.runs), layout.auxiliary_table_ids["cliffwalk"])
"""


def test_the_recorded_digests_are_current():
    assert json.loads(RECORDED_DIGESTS_PATH.read_bytes()) == compute_source_digests(), (
        "Run `make record-source`. If the edit changes results, first increment ALGORITHM_VERSION "
        "or the table's version."
    )


@pytest.mark.parametrize(
    ("filename", "old", "new", "expected_changes"),
    [
        ("agents/losses/targets.py", "returns = r_t + ", "returns = -r_t + ", [True, False]),
        ("agents/losses/targets.py", '"""Learning', '# note\n\n"""Edited', [False, False]),
        (
            "workflow/papers/per/cliffwalk_task.py",
            "import numpy",
            "import os, numpy",
            [False, True],
        ),
    ],
)
def test_an_edit_changes_the_hashes_of_what_it_computes(
    filename, old, new, expected_changes, tmp_path
):
    def get_hashes():
        command, env = [sys.executable, "-B", "-c", PRINT_HASHES], os.environ | {"PYTHONPATH": "."}
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True).split()

    for name in ("qladder", "agents", "workflow"):
        shutil.copytree(ROOT / name, tmp_path / name, symlinks=True)
    original_hashes, path = get_hashes(), tmp_path / filename
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    assert [a != b for a, b in zip(original_hashes, get_hashes(), strict=True)] == expected_changes


def test_a_job_named_for_other_source_is_refused(tmp_path):
    config = make_reduced_config("dqn").model_copy(update={"source_digest": "0123"})
    with pytest.raises(UserError, match="qladder's source changed after this run was named"):
        train(config, tmp_path, Options("cpu", 1), "dqn", True)
