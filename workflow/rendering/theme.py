"""The fonts and panel grids of all figures, for the report and for publication.

Lengths are in inches. Within `use_theme(width)`, the same drawing code gives a figure of exactly
that width, with fewer columns of panels if they do not fit, on as many pages as it needs.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import matplotlib.style
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.font_manager import FontProperties

from qladder.workflow.analysis import summaries
from qladder.workflow.analysis.grid import Grid
from qladder.workflow.analysis.labels import resolve_collisions
from qladder.workflow.analysis.statistics import MIN_SEED_COUNT
from qladder.workflow.analysis.text import truncate_name
from qladder.workflow.rendering.styles import DARK_GREY, Style, assign_styles

_RC_PARAMS: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.titley": 1.0,  # automatic placement measures every tick label at every draw
    "figure.labelsize": 8,
    "xtick.labelsize": 7.5,
    "ytick.labelsize": 7.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": DARK_GREY,
    "axes.linewidth": 0.6,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#ebebeb",
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    "legend.frameon": False,
    "legend.handlelength": 2.6,
    "legend.columnspacing": 1.5,
    "text.parse_math": False,  # an agent's name may contain dollar signs
    "text.hinting": "no_hinting",  # faster, and not visible at these resolutions
    "pdf.fonttype": 42,
}
_PUBLICATION_RC_PARAMS: dict[Any, Any] = {
    "font.size": 7.5,
    "axes.titlesize": 7.5,
    "axes.titlepad": 3,
    "axes.labelpad": 2,
    "xtick.labelsize": 6.5,
    "ytick.labelsize": 6.5,
    "xtick.major.pad": 2,
    "ytick.major.pad": 2,
    "xtick.major.size": 2.5,
    "ytick.major.size": 2.5,
    "lines.markersize": 3,
    "legend.handlelength": 2,
    "legend.handletextpad": 0.4,
    "legend.columnspacing": 1,
}

FRAMES_LABEL = "Training frames"
INTERVAL_NOTE = f"95% bootstrap intervals, where every game has {MIN_SEED_COUNT} seeds or more."
# The column and the text of a two-column page.
PUBLICATION_WIDTHS = {"one_column": 3.25, "two_column": 6.75}
# Of the panels alone. The rest of a 9-inch page is for the legend and the caption.
MAX_PAGE_HEIGHT = 7.0
_MIN_WIDTH = 7.2
_MIN_PANEL_SCALE = 0.56  # a panel's width in publication, relative to the report
_CHARACTER_WIDTH = 0.56  # relative to the font size
_MAX_SPACED_ROW_COUNT = 16

_publication_width: ContextVar[float | None] = ContextVar("publication_width", default=None)


class PagedFigure(Figure):
    """The first page of a figure. Only a figure for publication can have `next_pages`."""

    next_pages: Sequence[Figure] = ()


@dataclass
class Drawing:
    """`data` holds the plotted numbers, and `note` states their source and scale."""

    figure: PagedFigure
    data: pd.DataFrame
    note: str
    legend: dict[str, Artist] = field(default_factory=dict)


@contextmanager
def use_theme(publication_width: float | None = None) -> Iterator[None]:
    """Starts from the defaults, so that a user's matplotlibrc has no effect."""
    overrides = _PUBLICATION_RC_PARAMS if publication_width else {}
    with (
        matplotlib.style.context(["default", _RC_PARAMS, overrides]),
        _publication_width.set(publication_width),
    ):
        yield


def get_figure_width(report_width: float = _MIN_WIDTH) -> float:
    return _publication_width.get() or max(_MIN_WIDTH, report_width)


def is_one_column() -> bool:
    return get_figure_width() < PUBLICATION_WIDTHS["two_column"]


def estimate_text_width(character_count: int, font_size: float = 0) -> float:
    return character_count * _CHARACTER_WIDTH * (font_size or matplotlib.rcParams["font.size"]) / 72


def estimate_rows_height(row_count: int, line_count: int = 1) -> float:
    """The height of a categorical y axis whose labels have `line_count` lines."""
    spacing = 0.6 if row_count <= _MAX_SPACED_ROW_COUNT else 0
    font_size = FontProperties(size=matplotlib.rcParams["ytick.labelsize"]).get_size_in_points()
    return row_count * (1.15 * line_count + spacing) * font_size / 72


def create_figure(height: float, width: float = _MIN_WIDTH) -> PagedFigure:
    return PagedFigure(figsize=(get_figure_width(width), height), layout="constrained")


def _create_pages(heights: Sequence[float], width: float) -> list[tuple[PagedFigure, list[float]]]:
    """Each page, with those of `heights` that it holds."""
    groups: list[list[float]] = [[]]
    for height in heights:
        if _publication_width.get() and groups[-1] and sum(groups[-1]) + height > MAX_PAGE_HEIGHT:
            groups.append([])
        groups[-1].append(height)
    pages = [create_figure(sum(group) + 0.2, width) for group in groups]
    pages[0].next_pages = pages[1:]
    return list(zip(pages, groups, strict=True))


def create_sections(
    heights: Sequence[float], width: float = _MIN_WIDTH
) -> tuple[PagedFigure, list[SubFigure]]:
    """Full-width parts, from top to bottom, whose panels are laid out independently."""
    pages = _create_pages(heights, width)
    return pages[0][0], [
        section
        for page, ratios in pages
        for section in page.subfigures(len(ratios), squeeze=False, height_ratios=ratios)[:, 0]
    ]


def _create_grid(
    panel_count: int, column_count: int, panel_size: tuple[float, float]
) -> tuple[PagedFigure, list[Axes]]:
    row_count = math.ceil(panel_count / column_count)
    pages = _create_pages([panel_size[1]] * row_count, column_count * panel_size[0])
    axes: list[Axes] = []
    for page, heights in pages:
        grid_spec = page.add_gridspec(len(heights), column_count)
        cell_count = min(len(heights) * column_count, panel_count - len(axes))
        axes += [page.add_subplot(grid_spec[index]) for index in range(cell_count)]
    return pages[0][0], axes


def create_panels(
    panel_count: int, column_count: int = 0, size: tuple[float, float] = (2.4, 2.0)
) -> tuple[PagedFigure, list[Axes]]:
    """Panels in row-major order. Without `column_count`, the grid is approximately square.

    `size` is a panel's in the report. For publication, `column_count` may become a divisor of it.
    """
    count = min(panel_count, column_count or max(3, math.ceil(math.sqrt(panel_count))))
    if not (width := _publication_width.get()):
        height = max(2.5, size[1]) if panel_count == count else size[1]
        return _create_grid(panel_count, count, (size[0], height))
    max_count = max(1, min(count, int(width / (_MIN_PANEL_SCALE * size[0]))))
    count = max(n for n in range(1, max_count + 1) if column_count % n == 0 or n == panel_count)
    height = min(1.9, 0.3 + 0.75 * size[1] / size[0] * width / count)
    return _create_grid(panel_count, count, (size[0], height))


def create_row_panels(
    panel_count: int, row_count: int, title_line_count: int = 1
) -> tuple[PagedFigure, list[Axes]]:
    """Panels whose y axes have `row_count` categories."""
    column_count = max(3, math.ceil(math.sqrt(2 * panel_count)))
    if _publication_width.get():
        column_count = 1 if is_one_column() else 3
    height = estimate_rows_height(row_count) + 0.5 + 0.12 * title_line_count
    return _create_grid(panel_count, min(panel_count, column_count), (3.0, height))


def create_game_panels(grid: Grid) -> tuple[PagedFigure, dict[str, Axes]]:
    size = (2.4, 2.0) if len(grid.games) <= 12 or _publication_width.get() else (1.9, 1.5)
    figure, axes = create_panels(len(grid.games), size=size)
    return figure, dict(zip(grid.games, axes, strict=True))


def is_in_first_column(ax: Axes) -> bool:
    return bool((spec := ax.get_subplotspec()) and spec.is_first_col())


def label_panels(axes: Sequence[Axes], x_label: str, y_label: str = "") -> None:
    """On each page, label the left column and the bottom row of a grid of panels."""
    for _, group in groupby(axes, lambda ax: ax.figure):
        page_axes = list(group)
        column_count = len({ax.get_position().x0 for ax in page_axes})
        for ax in page_axes[::column_count] if y_label else ():
            ax.set_ylabel(y_label)
        for ax in page_axes[-column_count:]:
            ax.set_xlabel(x_label)


def shorten_labels(labels: Sequence[str], max_length: int) -> list[str]:
    """`labels` with their middles elided, except where that would make two of them equal."""
    shortened = resolve_collisions({label: truncate_name(label, max_length) for label in labels})
    return [shortened[label] for label in labels]


def get_agent_labels(grid: Grid) -> dict[str, str]:
    return summaries.get_agent_labels(grid.results)


def get_agent_styles(grid: Grid) -> dict[str, Style]:
    """Styles are assigned over the whole study, so an agent has the same one in every figure."""
    return assign_styles(grid.results.runs["agent"])


def build_agent_legend(grid: Grid, with_markers: bool = False) -> dict[str, Artist]:
    styles, labels = get_agent_styles(grid), get_agent_labels(grid)
    return {labels[agent]: styles[agent].make_legend_handle(with_markers) for agent in grid.agents}


def describe_seed_band(grid: Grid, average: str = "Mean", band: str = "their range") -> str:
    if not grid.runs.duplicated(["agent", "game"]).any():
        return "Each line is one run."
    return f"{average} over seeds, with {band}."


def format_note(grid: Grid, explanation: str, normalised: bool = False, scale: str = "") -> str:
    source = "From imported scores" if grid.results.is_imported else "From runs"
    normalisation = grid.describe_normalisation() if normalised else ""
    sentences = f"{source}: {scale or grid.describe_scale()}. {explanation} {normalisation}"
    return " ".join(sentences.split())
