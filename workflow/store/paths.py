"""Directories of results and reports, relative to the working directory."""

from pathlib import Path

RESULTS_DIRECTORY, REPORTS_DIRECTORY = Path("results"), Path("reports")
RUNS_DIRECTORY = RESULTS_DIRECTORY / "runs"
AUXILIARY_DIRECTORY = RUNS_DIRECTORY / "pieces"
PLANS_DIRECTORY = RUNS_DIRECTORY / "plans"
ARCHIVE_DIRECTORY = RUNS_DIRECTORY / "retired"


def get_pending_directory(study_name: str) -> Path:
    """Holds a study's new tables from the commit of a transaction until they are installed."""
    return RESULTS_DIRECTORY / study_name / ".pending"


def get_marker_path(study_name: str) -> Path:
    """The gather job's output, which holds the checksum of the tables that it wrote."""
    return PLANS_DIRECTORY / f"{study_name}.gathered"
