"""The command behind each Snakemake rule: `python -m qladder.workflow.jobs JOB ARGUMENT...`.

Each job imports its own dependencies, so that none pays for another's.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path

from qladder.agents.errors import exit_on_user_error


def compute_auxiliary_table(table_path: str) -> None:
    """`table_path` is `<experiment>-<hash>.csv`, and the table's recipe is stored beside it."""
    import pandas as pd

    from qladder.workflow.experiment import RunTable, ToyTable
    from qladder.workflow.papers.catalogue import EXPERIMENTS
    from qladder.workflow.store.auxiliary import CachedTable
    from qladder.workflow.store.paths import RUNS_DIRECTORY

    cached_table = CachedTable(Path(table_path).stem)
    recipe = json.loads(cached_table.recipe_path.read_bytes())
    match EXPERIMENTS[cached_table.table_id.rpartition("-")[0]].table:
        case ToyTable() as table:
            rows = table.compute(table.settings_type.model_validate(recipe["settings"]))
        case RunTable() as table:
            rows = pd.concat(table.compute(RUNS_DIRECTORY / run_id) for run_id in recipe["runs"])
    cached_table.write(rows.to_csv(index=False, float_format="%.8g", lineterminator="\n").encode())


def rescore_run(result_path: str) -> None:
    from qladder.workflow.store import rescoring

    rescoring.rescore_run(Path(result_path))


def gather_tables(plan_path: str) -> None:
    from qladder.workflow.store.gather import gather

    gather(json.loads(Path(plan_path).read_bytes()))


def derive_tables(tables_directory: str) -> None:
    from qladder.workflow import report

    report.derive_tables(Path(tables_directory))


def write_figure(name: str, tables_directory: str, output_directory: str) -> None:
    from qladder.workflow import report

    report.write_figure(name, Path(tables_directory), Path(output_directory))


def write_page(tables_directory: str, output_directory: str, *figure_names: str) -> None:
    from qladder.workflow import report

    report.write_page(Path(tables_directory), Path(output_directory), figure_names)


JOBS: dict[str, Callable[..., None]] = {
    "auxiliary_table": compute_auxiliary_table,
    "rescore": rescore_run,
    "gather": gather_tables,
    "derive": derive_tables,
    "figure": write_figure,
    "page": write_page,
}

if __name__ == "__main__":
    with exit_on_user_error():
        JOBS[sys.argv[1]](*sys.argv[2:])
