"""Replacing a study's tables so that a kill at any point leaves the old set or the new one.

The new set is written to a pending directory, whose rename is the commit. Its files are then
copied over the old ones, beside any files of the user's. Until that is complete, readers open the
pending directory, and the next transaction first repeats the copy.
"""

import contextlib
import fcntl
import shutil
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from qladder.agents import files, locks
from qladder.agents.config import compute_digest
from qladder.agents.errors import UserError
from qladder.agents.training.record import RunDirectory
from qladder.workflow.store.auxiliary import CachedTable
from qladder.workflow.store.manifest import MANIFEST_FILENAME, Manifest, compute_checksum
from qladder.workflow.store.paths import (
    ARCHIVE_DIRECTORY,
    PLANS_DIRECTORY,
    RESULTS_DIRECTORY,
    RUNS_DIRECTORY,
    get_pending_directory,
)
from qladder.workflow.store.tables import COLUMNS, TableSet


def check_ownership(tables: TableSet, filenames: Collection[str]) -> None:
    """Raise `UserError` if writing `filenames` would replace a file that qladder did not write."""
    if tables.exists and not tables.manifest:
        return  # `_archive_tables` keeps a copy of every file that is replaced
    owned_filenames = [MANIFEST_FILENAME, *tables.manifest.filenames] if tables.manifest else []
    for filename in filenames:
        if filename not in owned_filenames and (path := tables.directory / filename).exists():
            raise UserError(
                f"{path} is not one of this study's tables and would be replaced. "
                "Move it, or give the study another name."
            )


def archive_study_tables(study_name: str) -> None:
    with _lock_tables(study_name) as tables:
        _archive_tables(tables, COLUMNS)


def replace_tables(manifest: Manifest, contents: Mapping[str, bytes]) -> None:
    with _lock_tables(manifest.study) as tables:
        _remove_directory(get_pending_directory(manifest.study))
        if tables.manifest == manifest and not tables.faults:
            return
        contents = {**contents, MANIFEST_FILENAME: manifest.serialize()}
        check_ownership(tables, contents)
        if not tables.manifest or tables.manifest.sha256 != manifest.sha256 or tables.faults:
            _archive_tables(tables, contents)
        _write_directory(get_pending_directory(manifest.study), contents)
        _install_pending_tables(manifest.study)


@contextlib.contextmanager
def _lock_tables(study_name: str) -> Iterator[TableSet]:
    """Exclude other writers, and complete any interrupted transaction."""
    directory = RESULTS_DIRECTORY / study_name
    with (
        files.report_write_errors(directory),
        locks.open_lock(PLANS_DIRECTORY / f"{study_name}.lock") as lock,
    ):
        fcntl.flock(lock, fcntl.LOCK_EX)
        if get_pending_directory(study_name).exists():
            _install_pending_tables(study_name)
        yield TableSet(directory)


def _install_pending_tables(study_name: str) -> None:
    """Idempotent: the old manifest, which lists the files to delete, is replaced last."""
    old_tables = TableSet(RESULTS_DIRECTORY / study_name)
    pending_directory = get_pending_directory(study_name)
    for filename in old_tables.manifest.filenames if old_tables.manifest else []:
        if not (pending_directory / filename).exists():
            (old_tables.directory / filename).unlink(missing_ok=True)
    for path in (*sorted(pending_directory.glob("*.csv")), pending_directory / MANIFEST_FILENAME):
        content = path.read_bytes()
        if compute_checksum(content) != compute_checksum(old_tables.read_bytes(path.name)):
            files.write_atomic(old_tables.directory / path.name, content)
    _remove_directory(pending_directory)


def _is_reproducible(tables: TableSet) -> bool:
    """Whether intact run directories and cached tables hold all that is in `tables`."""
    try:
        for run_id in tables.listed_run_ids:
            run_directory = RunDirectory(RUNS_DIRECTORY / run_id)
            if not run_directory.is_finished:
                return False
            run_directory.verify()
    except UserError:
        return False
    return tables.manifest is not None and all(
        CachedTable(table_id).is_verified for table_id in tables.manifest.pieces.values()
    )


def _archive_tables(tables: TableSet, replaced_filenames: Collection[str]) -> None:
    """Copy tables that are the only record of some work. No archive is ever overwritten."""
    if not tables.exists or _is_reproducible(tables):
        return
    filenames = tables.manifest.filenames if tables.manifest else replaced_filenames
    contents = {
        filename: tables.read_bytes(filename)
        for filename in (*filenames, MANIFEST_FILENAME)
        if (tables.directory / filename).is_file()
    }
    digest = compute_digest({name: compute_checksum(data) for name, data in contents.items()})
    if not (destination := ARCHIVE_DIRECTORY / f"{tables.directory.name}-{digest}").exists():
        _write_directory(destination, contents)


def _get_staging_directory(directory: Path) -> Path:
    return directory.with_name(f".{directory.name.lstrip('.')}.staging")


def _write_directory(directory: Path, contents: Mapping[str, bytes]) -> None:
    """Create `directory` atomically and durably."""
    _remove_directory(directory)
    staging_directory = _get_staging_directory(directory)
    staging_directory.mkdir(parents=True)
    for filename, content in contents.items():
        files.write_atomic(staging_directory / filename, content)
    staging_directory.rename(directory)
    for parent in directory.parents[:2]:
        files.sync_directory(parent)


def _remove_directory(directory: Path) -> None:
    """Remove `directory` atomically, and whatever an interrupted write of it left."""
    staging_directory = _get_staging_directory(directory)
    if directory.exists():
        directory.rename(staging_directory)
        files.sync_directory(directory.parent)
    if staging_directory.exists():
        shutil.rmtree(staging_directory)
