"""Draws a declared figure from a study's tables, and encodes it with the numbers that it plots."""

import io
from collections.abc import Sequence

import matplotlib.figure
import numpy as np
import pandas as pd
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.backends.backend_pdf import PdfPages
from PIL import Image

from qladder.workflow.analysis.formats import to_csv
from qladder.workflow.analysis.grid import Grid
from qladder.workflow.analysis.latex import format_figure
from qladder.workflow.analysis.results import Results
from qladder.workflow.experiment import Figure
from qladder.workflow.rendering import annotations, theme
from qladder.workflow.rendering.theme import Drawing

_DPI = 170
_PNG_COMPRESSION_LEVEL = 4
_MAX_PIXEL_COUNT = 8e6


def _draw_placeholder() -> Drawing:
    note = "Nothing to draw: its runs are missing, or share no game that can be normalised."
    return Drawing(theme.create_figure(0.1), pd.DataFrame(columns=["agent", "game", "value"]), note)


def _draw_panels(figure: Figure, results: Results) -> Drawing:
    if figure.source == "table":
        return figure.draw(results)
    rows = figure.select_runs(results.run_rows)
    grid = Grid(results, results.runs.loc[[row["index"] for row in rows]])
    if figure.source == "common_games":
        grid = grid.select_common_games()
    return figure.draw(grid) if grid.agents else _draw_placeholder()


def draw_figure(figure: Figure, results: Results) -> Drawing:
    """The report's version, with its title and note."""
    drawing = _draw_panels(figure, results)
    annotations.add_annotations(drawing, figure.title)
    return drawing


def draw_pages(figure: Figure, results: Results) -> tuple[list[matplotlib.figure.Figure], str]:
    """The pages of the version for publication, and the note that they omit."""
    drawing = _draw_panels(figure, results)
    pages = [drawing.figure, *drawing.figure.next_pages]
    for page in pages:
        annotations.add_legend(page, drawing)
    return pages, drawing.note


def _encode_pdf(pages: Sequence[matplotlib.figure.Figure]) -> bytes:
    buffer = io.BytesIO()
    with PdfPages(buffer, metadata={"CreationDate": None}) as document:
        for page in pages:
            document.savefig(page)
    return buffer.getvalue()


def encode_png(figure: matplotlib.figure.Figure, dpi: int = _DPI) -> bytes:
    """Fixes the layout of `figure`, which `savefig` would compute and draw again for each file."""
    figure.set_dpi(min(dpi, int((_MAX_PIXEL_COUNT / figure.get_size_inches().prod()) ** 0.5)))
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    figure.set_layout_engine(None)
    buffer = io.BytesIO()
    image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    image.save(buffer, "png", dpi=(figure.dpi, figure.dpi), compress_level=_PNG_COMPRESSION_LEVEL)
    return buffer.getvalue()


def render_figure_files(figure: Figure, results: Results) -> dict[str, bytes]:
    """The contents of `<name>.png`, `.pdf` and `.csv`, by file name."""
    with theme.use_theme():
        drawing = draw_figure(figure, results)
        png, pdf = encode_png(drawing.figure), _encode_pdf([drawing.figure])
    contents = {"png": png, "pdf": pdf, "csv": to_csv(drawing.data).encode()}
    return {f"{figure.name}.{suffix}": content for suffix, content in contents.items()}


def render_publication_files(figure: Figure, results: Results) -> dict[str, bytes]:
    """The contents of `<name>_one_column.pdf`, `_two_column.pdf` and `.tex`, by file name.

    The LaTeX file has the floats of the two-column PDF, with the title and note as their caption.
    """
    contents = {}
    for width_name, width in theme.PUBLICATION_WIDTHS.items():
        filename = f"{figure.name}_{width_name}.pdf"
        with theme.use_theme(width):
            pages, note = draw_pages(figure, results)
            contents[filename] = _encode_pdf(pages)
        if width_name == "two_column":
            floats = format_figure(figure.name, figure.title, note, filename, len(pages))
            contents[f"{figure.name}.tex"] = floats.encode()
    return contents
