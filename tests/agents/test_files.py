import os
import subprocess
import sys

from qladder.agents import files


def test_concurrent_writers_use_separate_temporary_files(tmp_path):
    path = tmp_path / "table[1].csv"
    with files.open_atomic(path) as file:
        file.write(b"first")
        file.flush()
        files.write_atomic(path, "second writer")
        assert path.read_text() == "second writer"
    assert path.read_text() == "first"
    assert list(tmp_path.iterdir()) == [path]


def test_write_removes_temporary_files_of_killed_writers(tmp_path):
    for name in (".a[1].0123abcd.partial", ".a[1].partial", ".a[1].notes.partial"):
        (tmp_path / name).touch()
    files.write_atomic(tmp_path / "a[1]", "")
    assert {path.name for path in tmp_path.iterdir()} == {"a[1]", ".a[1].notes.partial"}


def test_directory_is_synced_after_the_rename(tmp_path, monkeypatch):
    path, calls = tmp_path / "file", []
    monkeypatch.setattr(os, "fsync", lambda fd: calls.append((os.fstat(fd).st_ino, path.exists())))
    files.write_atomic(path, "content")
    assert calls == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]


def test_closed_stdout_exits_silently():
    source = "from qladder.agents.errors import *\nwith exit_on_user_error(): print('text')"
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor, "w") as stdout:
        result = subprocess.run(
            [sys.executable, "-c", source], stdout=stdout, stderr=subprocess.PIPE, check=False
        )
    assert (result.returncode, result.stderr) == (141, b"")
