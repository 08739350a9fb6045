"""The figure that a main grid with a swept entry gets."""

from typing import TYPE_CHECKING

from qladder.workflow.experiment import Experiment, Figure, LazyModule, Paper, RunRows

if TYPE_CHECKING:
    from qladder.workflow.papers.sweeps import figures
else:
    figures = LazyModule("qladder.workflow.papers.sweeps.figures")


def select_swept_runs(main_rows: RunRows) -> RunRows:
    """An unswept run's `sweep` is empty, or NaN once it is read from runs.csv."""
    return [row for row in main_rows if isinstance(name := row.get("sweep"), str) and name]


SENSITIVITY = Figure(
    "sensitivity",
    "Sensitivity to the swept settings",
    "The late score of each point of a sweep, against each swept setting. Look for a plateau "
    "around the best point: if it lies at the end of a range, a better one may lie beyond it.",
    figures.draw_sensitivity,
    select_main_runs=select_swept_runs,
)

SWEEPS = Paper(
    "Swept settings",
    "The settings that this study varies",
    (Experiment(SENSITIVITY.name, figures=(SENSITIVITY,)),),
)
