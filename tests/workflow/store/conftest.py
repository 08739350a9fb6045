"""A finished study of two tiny runs, and the workflow's jobs without Snakemake."""

import contextlib
import json
import shutil
from pathlib import Path

import pytest

from qladder.workflow.cli import main
from qladder.workflow.store.auxiliary import CachedTable
from qladder.workflow.store.gather import gather
from qladder.workflow.store.layout import Layout
from qladder.workflow.store.paths import RUNS_DIRECTORY
from qladder.workflow.study import Study

STUDY = {
    "study": "mine",
    "extends": "small",
    "games": "catch",
    "agents": ["dqn", "r2d2-bandit"],
    "figures": ["overestimation_actions", "overestimation_polynomials"],
    "seeds": 1,
    "frames": 2400,
    "evaluation": {"every_frames": 800, "episodes": 2, "end_arms": True},
}


class Workspace:
    """The study `mine` in the working directory."""

    tables = Path("results/mine")

    def load_layout(self, **overrides):
        return Layout(Study.load(overrides=STUDY | overrides))

    def gather(self, **overrides):
        layout = self.load_layout(**overrides)
        layout.check_files()
        assert layout.partial or not layout.missing_run_ids
        layout.write_job_files()
        gather(json.loads(layout.plan_file.read_bytes()))

    def read_tables(self):
        return {path.name: path.read_bytes() for path in self.tables.glob("[!.]*")}

    def remove_run_directories(self):
        shutil.rmtree(RUNS_DIRECTORY)

    def remove_checksums(self):
        """Leave the tables as qladder 0.1 wrote them."""
        manifest = json.loads((self.tables / "study.json").read_bytes())
        del manifest["sha256"], manifest["checksum"]
        (self.tables / "study.json").write_text(json.dumps(manifest, indent=2))
        (self.tables / "metrics.csv").unlink()


@pytest.fixture(scope="session")
def gathered_study_directory(tmp_path_factory):
    directory, workspace = tmp_path_factory.mktemp("gathered"), Workspace()
    with contextlib.chdir(directory):
        Path("mine.json").write_text(json.dumps(STUDY))
        for agent in STUDY["agents"]:
            main(["train", agent, "catch", "--study", "mine.json", "--threads", "1"])
        layout = workspace.load_layout()
        layout.write_job_files()
        for run_id in layout.study.runs:
            (RUNS_DIRECTORY / run_id / "done").touch()
        for name, table_id in layout.auxiliary_table_ids.items():
            CachedTable(table_id).write(f"name,value\n{name},1\n{name},2\n".encode())
        workspace.gather()
    return directory


@pytest.fixture
def workspace(gathered_study_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(gathered_study_directory, tmp_path / "workspace"))
    return Workspace()
