"""The final layout of a drawing: its title, legend and note in the report, or its legend alone.

Lengths are in inches.
"""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.text import Text

from qladder.workflow.rendering.theme import Drawing, estimate_text_width, shorten_labels

_MARGIN = 0.1
_NOTE_FONT_SIZE = 7
_MAX_CONSTRAINED_PANELS = 25
_MAX_LEGEND_LABEL_LENGTH = 50


def _get_line_height(font_size: float) -> float:
    return 1.5 * font_size / 72


def _count_legend_rows(labels: Sequence[str], width: float) -> int:
    """The minimum number of rows at which `labels` fit in `width`, in column-major order."""
    parameters: Any = matplotlib.rcParams
    spacing = sum(
        parameters[f"legend.{key}"] for key in ("handlelength", "handletextpad", "columnspacing")
    )
    widths = [
        estimate_text_width(len(label)) + spacing * parameters["font.size"] / 72 for label in labels
    ]
    for row_count in range(1, len(labels)):
        if sum(map(max, np.array_split(widths, math.ceil(len(labels) / row_count)))) <= width:
            return row_count
    return len(labels)


def _add_margins(figure: Figure, drawing: Drawing, top: float, bottom: float, side: float) -> None:
    """Enlarge `figure` by `top` and the legend above its panels, and by `bottom` below them."""
    width, panels_height = figure.get_size_inches()
    labels = shorten_labels(list(drawing.legend), _MAX_LEGEND_LABEL_LENGTH)
    row_count = _count_legend_rows(labels, width - 2 * side)
    header_height = top + _get_line_height(matplotlib.rcParams["font.size"]) * row_count
    height = header_height + panels_height + bottom
    figure.set_size_inches(width, height)
    left, lower, upper = side / 2 / width, bottom / height, 1 - header_height / height
    if len(figure.axes) > _MAX_CONSTRAINED_PANELS:  # "tight" measures each panel once, not twice
        figure.set_layout_engine("tight", pad=0.6, rect=(left, lower, 1 - 2 * left, upper))
    else:
        figure.set_layout_engine("constrained", rect=(left, lower, 1 - 3 * left, upper - lower))
    for axis in (axis for ax in figure.axes for axis in (ax.xaxis, ax.yaxis)):
        if not axis.get_label_text():  # placing it would measure every tick label at every draw
            axis.set_label_coords(0.5, 0.5)
    if labels:
        legend = figure.legend(
            drawing.legend.values(),
            labels,
            ncols=math.ceil(len(labels) / row_count),
            loc="upper left" if side else "upper center",
            bbox_to_anchor=(side or width / 2, height - top),
            bbox_transform=figure.dpi_scale_trans,
            borderaxespad=0,
            borderpad=0,
        )
        legend.set_in_layout(False)


def _wrap_text(text: Text, width: float) -> bool:
    """Returns whether the number of lines changed."""
    length = max(8, int(width / estimate_text_width(1, float(text.get_fontsize()))))
    lines = text.get_text().splitlines()
    wrapper = textwrap.TextWrapper(length, break_long_words=False, break_on_hyphens=False)
    text.set_text("\n".join(map(wrapper.fill, lines)))
    return len(text.get_text().splitlines()) != len(lines)


def add_annotations(drawing: Drawing, title: str) -> None:
    """For the report: `title` and the legend above the panels, and the note below."""
    figure = drawing.figure
    width = figure.get_figwidth()
    note = figure.text(0, 0, drawing.note, size=_NOTE_FONT_SIZE, color="#555555", va="bottom")
    _wrap_text(note, width - 2 * _MARGIN)
    footer_height = 0.14 + 0.9 * _get_line_height(_NOTE_FONT_SIZE) * len(
        note.get_text().splitlines()
    )
    _add_margins(figure, drawing, 0.35, footer_height, _MARGIN)
    left, height = _MARGIN / width, figure.get_figheight()
    note.set_position((left, 0.07 / height))
    figure.text(left, 1 - _MARGIN / height, title, size=11, weight="bold", va="top")


def add_legend(page: Figure, drawing: Drawing) -> None:
    """For publication: the legend above the panels, whose titles and labels are wrapped to fit."""
    _add_margins(page, drawing, 0.04, 0, 0)
    engine = page.get_layout_engine()
    assert engine
    engine.execute(page)
    is_changed = False
    for ax in page.axes:
        width, height = ax.bbox.width / page.dpi, ax.bbox.height / page.dpi
        # A centred text may extend into the gap between panels.
        is_changed |= _wrap_text(ax.title, width + 0.15)
        is_changed |= _wrap_text(ax.xaxis.label, width + 0.15)
        is_changed |= _wrap_text(ax.yaxis.label, height + 0.25)
    if is_changed:
        engine.execute(page)
    page.set_layout_engine(None)  # otherwise `savefig` draws the page once more, to lay it out
