"""A kill at any write of any workflow step loses nothing, and no step replaces a user's file."""

import contextlib
import json
import multiprocessing
import os
import runpy
import shutil
import sys
from pathlib import Path
from unittest import mock

import pytest

from qladder.agents.errors import UserError
from qladder.workflow.store.auxiliary import CachedTable
from qladder.workflow.store.gather import gather
from qladder.workflow.store.layout import DERIVED_FILENAMES, Layout
from qladder.workflow.store.paths import ARCHIVE_DIRECTORY, get_pending_directory
from qladder.workflow.store.tables import open_study_tables
from qladder.workflow.study import Study

ROOT = Path(__file__).parents[3]
MUTATING_EVENTS = ("os.rename", "os.remove", "os.rmdir")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def read_files(directory):
    return {
        path.relative_to(directory): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file()
    }


def run_with_audit_hook(function, hook):
    """Return the exit code. A hook cannot be removed, so it is added in a child process."""

    def run():
        sys.addaudithook(hook)
        function()

    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    process.join()
    return process.exitcode


def record_kill_states(function, destination):
    """Run `function` once, copying the working directory as a kill at each write would leave it.

    That is just after a file is opened for writing, and just before a rename or a removal.
    """
    working_directory, snapshots, is_copying = Path.cwd(), [], False

    def copy_state(event, arguments):
        nonlocal is_copying
        is_truncation = event == "open" and arguments[2] & (os.O_TRUNC | os.O_EXCL)
        if is_copying or not (is_truncation or event in MUTATING_EVENTS):
            return
        path = Path(str(arguments[0])).absolute()
        if path.is_relative_to(working_directory):
            is_copying = True
            snapshots.append(shutil.copytree(".", destination / f"{len(snapshots):03}"))
            if is_truncation and path.parent.exists():
                (snapshots[-1] / path.relative_to(working_directory)).write_bytes(b"")
            is_copying = False

    assert run_with_audit_hook(function, copy_state) == 0
    return sorted(destination.iterdir())


@pytest.mark.parametrize(
    "has_checksums", [True, pytest.param(False, marks=pytest.mark.slow)], ids=["new", "old"]
)
def test_a_kill_at_any_write_of_job_files_or_gather_loses_no_run(
    workspace, tmp_path, has_checksums
):
    workspace.remove_run_directories()
    (workspace.tables / "notes.csv").write_text("mine")
    if not has_checksums:
        workspace.remove_checksums()
    original = workspace.read_tables()
    states = record_kill_states(lambda: workspace.gather(agents="dqn"), tmp_path / "states")
    expected = workspace.read_tables()
    assert len(states) > 30 and expected["runs.csv"] != original["runs.csv"]
    for state in states:
        with contextlib.chdir(state):
            tables = open_study_tables("mine")
            tables.verify()
            assert tables.read_bytes("runs.csv") in (original["runs.csv"], expected["runs.csv"])
            workspace.gather(agents="dqn")
            assert workspace.read_tables() == expected
            assert not get_pending_directory("mine").exists()
            assert workspace.load_layout().missing_run_ids == []
            (archive,) = ARCHIVE_DIRECTORY.glob("[!.]*")
            assert (archive / "evaluations.csv").read_bytes() == original["evaluations.csv"]


def test_a_kill_after_runs_csv_is_replaced_keeps_the_laptop_study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs_path = shutil.copytree(ROOT / "results/laptop", Path("results/laptop")) / "runs.csv"

    def gather_laptop(**overrides):
        layout = Layout(Study.load(overrides={"study": "laptop"} | overrides))
        assert layout.missing_run_ids == []
        layout.write_job_files()
        for table_id in set(layout.auxiliary_table_ids.values()) - layout.archived_ids:
            CachedTable(table_id).write(b"name,value\nstub,1\n")
        gather(layout.plan)

    def exit_once_replaced(event, arguments):
        if event == "open" and runs_path.stat().st_size != original_size:
            os._exit(9)

    gather_laptop()
    expected = read_files(runs_path.parent)
    original_size = runs_path.stat().st_size
    assert run_with_audit_hook(lambda: gather_laptop(agents="dqn"), exit_once_replaced) == 9
    gather_laptop(agents="dqn")
    gather_laptop()
    assert read_files(runs_path.parent) == expected


def run_job(*arguments):
    with mock.patch("sys.argv", ["jobs", *map(str, arguments)]):
        runpy.run_path(ROOT / "workflow/jobs.py", run_name="__main__")


def test_a_kill_at_any_write_of_a_toy_job_leaves_an_intact_table(workspace, tmp_path):
    table = CachedTable(workspace.load_layout().auxiliary_table_ids["overestimation_actions"])
    old_content = table.path.read_bytes()
    states = record_kill_states(lambda: run_job("auxiliary_table", table.path), tmp_path / "states")
    contents = set()
    for state in states:
        with contextlib.chdir(state):
            contents.add(table.find_intact_copy([]).read_bytes())
    assert table.is_verified and contents == {old_content, table.path.read_bytes()}


@pytest.mark.slow
def test_a_kill_at_any_write_of_derive_figure_or_page_leaves_only_complete_files(
    workspace, tmp_path
):
    layout = workspace.load_layout()
    for table_id in layout.auxiliary_table_ids.values():
        run_job("auxiliary_table", CachedTable(table_id).path)
    workspace.gather()
    gathered_filenames = workspace.read_tables().keys()

    def write_report():
        run_job("derive", layout.tables)
        run_job("figure", "learning_curves", layout.tables, layout.reports)
        run_job("page", layout.tables, layout.reports, "learning_curves")

    def read_visible_files(directory):
        return {path: data for path, data in read_files(directory).items() if path.name[0] != "."}

    states = record_kill_states(write_report, tmp_path / "states")
    expected = read_visible_files(Path())
    assert len(states) > 40 and layout.reports / "index.html" in expected
    assert workspace.read_tables().keys() - gathered_filenames <= set(DERIVED_FILENAMES)
    for state in states:
        assert read_visible_files(state).items() <= expected.items()
    with contextlib.chdir(states[len(states) // 2]):
        write_report()
        assert read_visible_files(Path()) == expected


def test_a_pending_transaction_is_completed_before_another_study_is_gathered(workspace, tmp_path):
    expected = workspace.read_tables()
    workspace.remove_run_directories()
    states = record_kill_states(lambda: workspace.gather(agents="dqn"), tmp_path / "states")
    pending_states = [state for state in states if (state / get_pending_directory("mine")).exists()]
    with contextlib.chdir(pending_states[len(pending_states) // 2]):
        assert not workspace.load_layout(agents="dqn").is_gathered
        workspace.gather()
        assert workspace.read_tables() == expected


@pytest.mark.parametrize("filename", ["runs.csv", "study.json", "scores.csv", "summary.md"])
def test_a_users_file_in_a_new_studys_directory_is_not_replaced(workspace, filename):
    path = Path("results/other", filename)
    path.parent.mkdir()
    path.write_text(json.dumps({"my": "data"}))
    with pytest.raises(UserError, match=f"{path} is not one of this study's tables"):
        workspace.gather(study="other")
    assert read_files(path.parent) == {Path(filename): b'{"my": "data"}'}


def test_a_users_file_that_appears_during_training_is_not_replaced(workspace):
    workspace.remove_checksums()
    plan = workspace.load_layout().plan
    (workspace.tables / "metrics.csv").write_text("mine")
    expected = workspace.read_tables()
    with pytest.raises(UserError, match=r"metrics\.csv is not one of this study's tables"):
        gather(plan)
    assert workspace.read_tables() == expected
