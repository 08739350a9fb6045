"""Damaged tables are rebuilt or rejected, and never change a result."""

import json
import re
import shutil
from pathlib import Path

import pytest

from qladder.agents.errors import UserError
from qladder.workflow.store.auxiliary import CachedTable
from qladder.workflow.store.paths import ARCHIVE_DIRECTORY, RUNS_DIRECTORY
from qladder.workflow.store.tables import open_study_tables

RUN_FILENAMES = ["runs.csv", "evaluations.csv", "arms.csv", "study.json"]
TOY = "overestimation_actions"


def drop_last_line(path):
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-1]))


def drop_second_line(path):
    header, _, *lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join([header, *lines]))


def truncate_within_line(path):
    path.write_bytes(path.read_bytes()[:-3])


def alter_last_digit(path):
    def flip(match):
        return bytes([match[0][0] ^ 1])

    path.write_bytes(re.sub(rb"\d(?=\D*\Z)", flip, path.read_bytes()))


TRUNCATIONS = [drop_last_line, drop_second_line, truncate_within_line, Path.unlink]


@pytest.mark.parametrize("filename", [*RUN_FILENAMES, "metrics.csv", f"{TOY}.csv"])
@pytest.mark.parametrize("damage", [truncate_within_line, alter_last_digit])
def test_a_damaged_table_is_rebuilt_from_run_directories(workspace, filename, damage):
    expected = workspace.read_tables()
    assert workspace.load_layout().is_gathered
    damage(workspace.tables / filename)
    assert not workspace.load_layout().is_gathered
    with pytest.raises(UserError, match=filename):
        open_study_tables("mine").verify()
    workspace.gather()
    assert workspace.read_tables() == expected


@pytest.mark.parametrize("filename", RUN_FILENAMES)
@pytest.mark.parametrize("has_checksums", [True, False])
@pytest.mark.parametrize("damage", TRUNCATIONS)
def test_a_damaged_table_without_run_directories_is_rejected(
    workspace, filename, has_checksums, damage
):
    workspace.remove_run_directories()
    if not has_checksums:
        workspace.remove_checksums()
    damage(workspace.tables / filename)
    for overrides in ({}, {"agents": "dqn"} if has_checksums else {"partial": True}):
        with pytest.raises(UserError, match=rf"^results/mine/{filename} .*retrain=true"):
            _ = workspace.load_layout(**overrides).archived_ids
    assert len(workspace.load_layout(retrain=True).missing_run_ids) == 2


def test_tables_that_no_longer_list_their_runs_are_rejected(workspace):
    workspace.remove_run_directories()
    for filename in ("runs.csv", "evaluations.csv", "arms.csv"):
        (workspace.tables / filename).write_text("")
    with pytest.raises(UserError, match=r"runs\.csv .* 2 run\(s\)"):
        _ = workspace.load_layout().missing_run_ids


def test_a_damaged_table_does_not_block_runs_that_it_never_held(workspace):
    drop_last_line(workspace.tables / "runs.csv")
    assert len(workspace.load_layout(seeds=2).missing_run_ids) == 2


def test_a_damaged_archive_is_rejected(workspace):
    workspace.remove_run_directories()
    workspace.gather(agents="dqn")
    (archived_path,) = ARCHIVE_DIRECTORY.glob("*/evaluations.csv")
    drop_last_line(archived_path)
    with pytest.raises(UserError, match=re.escape(str(archived_path))):
        _ = workspace.load_layout().missing_run_ids


def test_tables_without_checksums_gain_them(workspace):
    workspace.remove_run_directories()
    workspace.remove_checksums()
    expected = workspace.read_tables()
    workspace.gather()
    actual = workspace.read_tables()
    assert json.loads(actual["study.json"])["sha256"].keys() == expected.keys() - {"study.json"}
    assert actual | {"study.json": b""} == expected | {"study.json": b""}


def test_converted_line_endings_verify(workspace):
    workspace.remove_run_directories()
    for filename, content in workspace.read_tables().items():
        (workspace.tables / filename).write_bytes(content.replace(b"\n", b"\r\n"))
    expected = workspace.read_tables()
    workspace.gather()
    assert workspace.read_tables() == expected and workspace.load_layout().is_gathered


def test_a_newer_format_is_not_replaced(workspace):
    (workspace.tables / "study.json").write_text('{"format": 2}')
    with pytest.raises(UserError, match="has format 2: upgrade qladder"):
        workspace.gather()


def test_a_damaged_toy_table_is_recomputed_without_training(workspace):
    workspace.remove_run_directories()
    drop_last_line(workspace.tables / f"{TOY}.csv")
    layout = workspace.load_layout()
    assert layout.required_inputs == [str(CachedTable(layout.auxiliary_table_ids[TOY]).path)]


@pytest.mark.parametrize("has_checksum", [True, False])
def test_a_damaged_cached_table_is_restored_or_rejected(workspace, has_checksum):
    expected = workspace.read_tables()
    cached_table = CachedTable(workspace.load_layout().auxiliary_table_ids[TOY])
    if not has_checksum:
        cached_table.checksum_path.unlink()
    drop_last_line(cached_table.path)
    workspace.gather()
    assert workspace.read_tables() == expected
    assert cached_table.path.read_bytes() == expected[f"{TOY}.csv"]

    shutil.rmtree(workspace.tables)
    alter_last_digit(cached_table.path)
    with pytest.raises(UserError, match=f"{cached_table.path} is truncated or altered. Delete"):
        workspace.load_layout().check_files()


def test_a_damaged_run_directory_is_never_gathered(workspace, capsys):
    expected = workspace.read_tables()
    path = next(RUNS_DIRECTORY.glob("*/evaluations.csv"))
    drop_last_line(path)
    workspace.gather()
    assert workspace.read_tables() == expected and str(path) in capsys.readouterr().err
    shutil.rmtree(workspace.tables)
    with pytest.raises(UserError, match=str(path)):
        workspace.gather()
