"""Axis scales, tick labels and curves that figures share."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from qladder.workflow.analysis.grid import Grid
from qladder.workflow.analysis.statistics import Array, Band
from qladder.workflow.analysis.text import format_number
from qladder.workflow.rendering.styles import GREY, Style

AxisName = Literal["x", "y"]

_MAX_SEPARATE_CURVES = 10
_RANDOM_STYLE, _HUMAN_STYLE = Style(GREY, ":"), Style(GREY, "--")
_MAX_MARKED_POINT_COUNT = 8


class _FittedLocator(MaxNLocator):
    """Up to `interval_count` intervals on a typical axis, fewer on a short one, more if long."""

    def __init__(self, interval_count: int, steps: Sequence[float]) -> None:
        super().__init__(interval_count, steps=steps)
        self._interval_count = interval_count

    def __call__(self) -> Sequence[float]:
        assert isinstance(self.axis, Axis)
        capacity = self.axis.get_tick_space()
        self.set_params(
            nbins=max(2, min(capacity, self._interval_count), min(8, capacity * 2 // 3))
        )
        return super().__call__()


def _get_axis(ax: Axes, name: AxisName) -> Axis:
    return ax.xaxis if name == "x" else ax.yaxis


def _format_ticks(axis: Axis, factor: float = 1) -> None:
    axis.set_major_formatter(FuncFormatter(lambda value, _: format_number(factor * value)))
    axis.set_minor_formatter(NullFormatter())


def _set_scale(ax: Axes, name: AxisName, scale: str, **options: float) -> None:
    (ax.set_xscale if name == "x" else ax.set_yscale)(scale, **options)
    ax.autoscale(axis=name)


def set_number_ticks(ax: Axes, name: AxisName) -> None:
    """Round values, with labels such as 200M."""
    _get_axis(ax, name).set_major_locator(_FittedLocator(5, [1, 2, 5, 10]))
    _format_ticks(_get_axis(ax, name))


def set_integer_ticks(ax: Axes, name: AxisName) -> None:
    _get_axis(ax, name).set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))


def set_percent_ticks(ax: Axes, name: AxisName) -> None:
    _format_ticks(_get_axis(ax, name), factor=100)


def set_log_axis(ax: Axes, name: AxisName) -> None:
    """A log scale, or a symlog scale if any plotted value is not positive."""
    axis = _get_axis(ax, name)
    low, high = axis.get_data_interval()
    if 0 < low <= high:
        _set_scale(ax, name, "log")
        axis.set_major_locator(
            LogLocator(subs=[1]) if high > 30 * low else LogLocator(subs=[1, 2, 5], numticks=9)
        )
    else:
        magnitude = np.nan_to_num(max(abs(low), abs(high)), posinf=1) or 1
        _set_scale(ax, name, "symlog", linthresh=10 ** (math.floor(math.log10(magnitude)) - 1))
    _format_ticks(axis)


def set_frames_axis(ax: Axes, grid: Grid) -> None:
    """A log scale if the agents' budgets differ by more than a factor of 20."""
    budgets = grid.budgets
    if budgets.max() > 20 * budgets.min() > 0:
        ax.set_xscale("log")
        ax.set_xlim(budgets.min() / 100, 1.3 * budgets.max())
    else:
        ax.xaxis.set_major_locator(_FittedLocator(4, [1, 2, 2.5, 5, 10]))
        ax.set_xlim(left=0)
    _format_ticks(ax.xaxis)


def set_hns_axis(ax: Axes, name: AxisName) -> None:
    """Percent. If the range exceeds 800%, the scale is logarithmic above 100%."""
    if np.abs(_get_axis(ax, name).get_view_interval()).max() > 8:
        _set_scale(ax, name, "symlog", linthresh=1)
    else:
        set_number_ticks(ax, name)
    set_percent_ticks(ax, name)


def set_row_labels(ax: Axes, labels: Sequence[str], visible: bool = True) -> None:
    """A categorical y axis, with `labels[0]` at the top."""
    ax.set_yticks(range(len(labels) * visible), labels if visible else [])
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0, left=False)
    ax.grid(axis="y", visible=False)


def has_markers(ax: Axes) -> bool:
    """Whether the curves of `ax` have markers, which their legend then needs too."""
    return any(line.get_marker() not in ("", "None") for line in ax.lines)


def plot_band(
    ax: Axes, x: Array, band: Band, style: Style, line_count: int = 1, **options: Any
) -> None:
    """A line and its band, both lighter if `line_count` > 6. Few points get markers."""
    is_dense = line_count > 6
    properties: dict[str, Any] = style._asdict() | {"linewidth": 0.9 if is_dense else 1.3}
    if len(x) > _MAX_MARKED_POINT_COUNT:
        properties["marker"] = ""
    ax.plot(x, band.value, **properties | options)
    if len(x) == 1:
        ax.vlines(x, band.low, band.high, style.color, linewidth=2.5, alpha=0.3)
    elif not np.isnan(band.low).all():
        alpha = 0.07 if is_dense else 0.18
        ax.fill_between(x, band.low, band.high, color=style.color, alpha=alpha, linewidth=0)


def plot_bands(ax: Axes, curves: Sequence[tuple[Array, Band, Style]]) -> None:
    """`plot_band` for each curve. Over `_MAX_SEPARATE_CURVES` become collections, for speed."""
    if len(curves) <= _MAX_SEPARATE_CURVES:
        for curve in curves:
            plot_band(ax, *curve, len(curves))
        return
    colors = [style.color for *_, style in curves]
    outlines = [
        np.column_stack([np.append(x, x[::-1]), np.append(band.low, band.high[::-1])])
        for x, band, _ in curves
    ]
    # The outline of a single point's band has no area, and is drawn as a line.
    widths = [2.5 if len(x) == 1 else 0 for x, *_ in curves]
    ax.add_collection(PolyCollection(outlines, color=colors, alpha=0.07, linewidths=widths))
    lines = [np.column_stack([x, band.value]) for x, band, _ in curves]
    patterns = [style.linestyle for *_, style in curves]
    ax.add_collection(LineCollection(lines, colors=colors, linestyles=patterns, linewidths=0.9))
    if points := [
        (*line[0], color) for line, color in zip(lines, colors, strict=True) if len(line) == 1
    ]:
        x, y, point_colors = zip(*points, strict=True)
        ax.scatter(x, y, c=point_colors, s=12, zorder=2)
    ax.autoscale_view()


def plot_seed_ranges(
    ax: Axes, rows: pd.DataFrame, x: str, y: str, hue: str, styles: dict[str, Style], **options: Any
) -> None:
    """For each value of `hue`, the median of `y` over `rows` against `x`, and its range."""
    import seaborn  # slow to import, and `qladder compare` does not need it

    dashes = {"-": "", "--": (3.7, 1.6), ":": (1, 1.65), "-.": (6.4, 1.6, 1, 1.6)}
    defaults = {
        "estimator": "median",
        "markers": {name: style.marker for name, style in styles.items()},
        "palette": {name: style.color for name, style in styles.items()},
        "dashes": {name: dashes[style.linestyle] for name, style in styles.items()},
        "err_kws": {"linewidth": 0},
        "markeredgewidth": 0,
    }
    seaborn.lineplot(
        rows,
        x=x,
        y=y,
        hue=hue,
        style=hue,
        errorbar=("pi", 100),
        legend=False,
        ax=ax,
        **defaults | options,
    )
    ax.set(xlabel="", ylabel="")


def plot_baselines(ax: Axes, runs: pd.DataFrame) -> dict[str, Artist]:
    """Lines at a game's random score and, if it is near the y range, its human score."""
    run = runs.iloc[0]
    baselines = {"random play": (run["random"], _RANDOM_STYLE)} if pd.notna(run["random"]) else {}
    if run["human"] - run["random"] <= 3 * (ax.get_ylim()[1] - run["random"]):
        baselines["optimal play" if run["stand_in"] else "human"] = (run["human"], _HUMAN_STYLE)
    for score, style in baselines.values():
        ax.axhline(score, color=style.color, linestyle=style.linestyle, linewidth=0.8, zorder=1)
    return {label: style.make_legend_handle() for label, (_, style) in baselines.items()}


def tabulate_band(band: Band, **columns: object) -> pd.DataFrame:
    """`band` as rows of a figure's CSV file."""
    return pd.DataFrame(columns | band._asdict())
