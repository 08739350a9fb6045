"""The installed package, used outside the checkout."""

import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

from qladder.workflow.launch.commands import WORKFLOW_DIRECTORY, build_snakemake_command

ROOT = Path(__file__).parents[3]
UV = shutil.which("uv") or ROOT / ".uv/bin/uv"  # as in the Makefile


def test_a_local_profile_overrides_the_packaged_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    packaged_profile = str(WORKFLOW_DIRECTORY / "profiles" / "slurm")
    assert build_snakemake_command(["--profile=slurm"])[-2:] == ["--profile", packaged_profile]
    assert build_snakemake_command(["--profile", "other"])[-1] == "other"
    Path("slurm").mkdir()
    assert build_snakemake_command(["--profile", "slurm"])[-1] == "slurm"


@pytest.mark.parametrize("arguments", [["-c2"], ["-nj", "2"], ["--cores", "2"], ["--jobs=2"]])
def test_all_cores_are_used_by_default(arguments):
    assert "--cores=all" not in build_snakemake_command(arguments)
    assert "--cores=all" in build_snakemake_command(["--config", "study=smoke"])


def test_requires_python_admits_only_the_pinned_minor_version():
    """Otherwise pip on a newer Python compiles ale-py from source, instead of refusing."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    candidates = [f"3.{minor}" for minor in range(10, 20)]
    admitted_versions = list(SpecifierSet(project["requires-python"]).filter(candidates))
    assert admitted_versions == [(ROOT / ".python-version").read_text().strip()]


def build_wheel_from_sdist(directory):
    # Without --sdist or --wheel, uv builds the sdist, and then the wheel from it.
    subprocess.run([UV, "build", "--python", sys.executable, "-o", directory, ROOT], check=True)
    (wheel_path,) = directory.glob("*.whl")
    with zipfile.ZipFile(wheel_path) as wheel:
        top_level_names = {name.partition("/")[0] for name in wheel.namelist()}
    assert {name for name in top_level_names if not name.endswith(".dist-info")} == {"qladder"}
    return wheel_path


def create_git_url(directory):
    """Commit the working tree to a new repository, so that uncommitted changes are tested too."""
    subprocess.run(["git", "init", "--quiet", directory], check=True)
    git = ["git", f"--git-dir={directory}/.git", "-c", "user.name=test", "-c", "user.email=test"]
    subprocess.run([*git, "add", "--all"], cwd=ROOT, check=True)
    subprocess.run([*git, "commit", "--quiet", "--message=Snapshot"], cwd=ROOT, check=True)
    return f"git+{directory.as_uri()}"


@pytest.fixture(scope="module")
def virtual_environment(tmp_path_factory):
    """Shared, so that the dependencies are installed and byte-compiled once."""
    directory = tmp_path_factory.mktemp("environment")
    subprocess.run([UV, "venv", "--python", sys.executable, directory], check=True)
    yield directory
    shutil.rmtree(directory)


@pytest.mark.slow
@pytest.mark.parametrize("create_source", [build_wheel_from_sdist, create_git_url])
def test_an_installation_runs_a_study(
    create_source, virtual_environment, workspace, monkeypatch, tmp_path_factory
):
    for link in ("Snakefile", "slurm", "profiles", "workflow"):
        Path(link).unlink()
    monkeypatch.delenv("PYTHONPATH", raising=False)
    workspace.run_command(
        *(UV, "pip", "install", "--python", virtual_environment, "--reinstall-package=qladder"),
        *("--constraint", ROOT / "constraints.txt"),
        create_source(tmp_path_factory.mktemp("source")),
    )

    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    qladder = virtual_environment / "bin/qladder"
    slurm_dry_run = ("--profile", "slurm", "--dry-run", "--config", "study=quick")
    assert "gpu=1" in workspace.run_command(qladder, "run", *slurm_dry_run)
    workspace.write_study()
    workspace.run_command(qladder, "run", "--configfile", "mine.yaml")
    assert Path("reports/mine/learning_curves.png").exists()
    assert "learning_curves" in Path("reports/mine/index.html").read_text()
    assert "1 done" in workspace.run_command(qladder, "status", "--configfile", "mine.yaml")
