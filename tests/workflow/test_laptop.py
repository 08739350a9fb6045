"""The results that the repository ships."""

import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from qladder.workflow.analysis.results import Results
from qladder.workflow.store.layout import Layout
from qladder.workflow.study import Study

ROOT = Path(__file__).parents[2]
TABLES, REPORTS = Path("results/laptop"), Path("reports/laptop")


def make_laptop_layout(**overrides):
    return Layout(Study.load(overrides={"study": "laptop"} | overrides))


@pytest.fixture
def clone(tmp_path, monkeypatch):
    shutil.copytree(ROOT / TABLES, tmp_path / TABLES)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_tables_are_those_of_the_current_study(clone):
    assert Results(TABLES).fingerprint == make_laptop_layout().plan["fingerprint"]
    assert make_laptop_layout().missing_run_ids == make_laptop_layout().required_inputs == []


def test_the_fast_study_has_tables_for_all_its_runs(clone):
    shutil.copytree(ROOT / "results/fast", clone / "results/fast")
    layout = Layout(Study.load(overrides={"study": "fast"}))
    assert layout.study.runs and layout.missing_run_ids == []


@pytest.mark.parametrize("change", [{"retrain": True}, {"optimiser.clip_norm": 1}])
def test_stored_tables_are_not_reused_after_a_change(clone, change):
    layout = make_laptop_layout(**change)
    assert layout.missing_run_ids == list(layout.study.runs)


def test_the_results_are_small_and_hold_no_weights():
    directories = TABLES, REPORTS, "results/fast", "reports/fast"
    files = [path for directory in directories for path in (ROOT / directory).rglob("*.*")]
    assert sum(path.stat().st_size for path in files) < 20e6
    assert {path.suffix[1:] for path in files} == {"csv", "json", "md", "tex", "png", "pdf", "html"}


@pytest.mark.slow
def test_a_clone_redraws_the_same_numbers_and_trains_nothing(clone):
    command = [sys.executable, "-m", "snakemake", "-s", ROOT / "Snakefile", "--cores", "2"]
    subprocess.run([*command, "--config", "study=laptop"], check=True, capture_output=True)
    assert not list(clone.glob("results/runs/*/run.json"))
    for directory in (TABLES, REPORTS):
        names = {path.name for path in directory.iterdir()}
        assert names == {path.name for path in (ROOT / directory).iterdir()}
        for table in directory.glob("*.csv"):
            pd.testing.assert_frame_equal(pd.read_csv(table), pd.read_csv(ROOT / table), atol=1e-6)
