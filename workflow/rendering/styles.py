"""One style for each agent, shared by all figures."""

from collections.abc import Iterable
from itertools import chain, cycle, islice, product
from typing import Literal, NamedTuple, get_args

from matplotlib.artist import Artist
from matplotlib.lines import Line2D

# The colour-blind-safe palettes of Okabe and Ito, and of Paul Tol. They have fewer colours than
# there are presets, so line styles and markers differ as well.
BLUE, VERMILION, GREEN, PINK, ORANGE, SKY, BLACK = _OKABE_ITO = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"),
)
INDIGO, WINE, OLIVE, TEAL, FOREST, PURPLE, ROSE, SAND = _TOL = (
    *("#332288", "#882255", "#999933", "#44AA99", "#117733", "#AA4499", "#CC6677", "#DDAA33"),
)
GREY, DARK_GREY = "#777777", "#444444"
PALETTE = (*_OKABE_ITO, *_TOL)

LineStyle = Literal["-", "--", ":", "-."]
_FALLBACK_PATTERNS: tuple[tuple[LineStyle, str], ...] = (("--", "<"), (":", ">"), ("-.", "*"))


class Style(NamedTuple):
    color: str
    linestyle: LineStyle = "-"
    marker: str = "o"

    def make_legend_handle(self, with_marker: bool = False) -> Artist:
        marker = self.marker if with_marker else ""
        return Line2D([], [], color=self.color, linestyle=self.linestyle, marker=marker)


PRESET_STYLES = {
    "dqn-2013": Style(BLUE, ":", "v"),
    "dqn": Style(BLUE),
    "dqn-adam": Style(SKY, "-", "^"),
    "dqn-fast": Style(INDIGO, "-.", "d"),
    "double": Style(VERMILION, "-", "s"),
    "double-tuned": Style(WINE, "--", "s"),
    "per": Style(GREEN, "-", "^"),
    "per-rank": Style(OLIVE, "--", "v"),
    "dueling": Style(PINK, "-", "D"),
    "dueling-per": Style(ORANGE, "-", "P"),
    "c51": Style(TEAL, "-", "p"),
    "qr-dqn": Style(ROSE, "-", "d"),
    "iqn": Style(WINE, "-", "X"),
    "noisy": Style(OLIVE, "-", "*"),
    "rainbow": Style(PURPLE, "-", "p"),
    "m-dqn": Style(FOREST, "-", "d"),
    "pqn": Style(SAND, "-", "v"),
    "der": Style(PURPLE, "-.", "d"),
    "drq-eps": Style(ORANGE, "--", "D"),
    "r2d2": Style(INDIGO, "-", "X"),
    "r2d2-retrace": Style(SKY, ":", "X"),
    "r2d2-bandit": Style(TEAL, "--", "D"),
    "ngu": Style(SAND, "-.", "s"),
    "ngu-burn-in": Style(OLIVE, ":", "s"),
    "ngu-separate": Style(FOREST, "-.", "^"),
    "ngu-bandit": Style(ROSE, "--", "v"),
    "ngu-separate-bandit": Style(PURPLE, "--", "P"),
    "agent57": Style(BLACK),
    "agent57-burn-in": Style(WINE, ":", "D"),
}


def list_distinct_styles(count: int) -> list[Style]:
    """Styles that differ in colour, dashes and marker, for series that are not agents."""
    patterns = zip(cycle(PALETTE), cycle(get_args(LineStyle)), cycle("os^DvPX"))
    return [Style(*pattern) for pattern in islice(patterns, count)]


def make_marker_handle(hollow: bool = False, marker: str = "o", color: str = DARK_GREY) -> Artist:
    """A legend handle with a marker and no line."""
    face_color = "white" if hollow else color
    return Line2D([], [], linestyle="", marker=marker, color=color, markerfacecolor=face_color)


def assign_styles(agents: Iterable[str]) -> dict[str, Style]:
    """`PRESET_STYLES`, and for each other agent a style that none of `agents` uses."""
    names = list(dict.fromkeys(agents))
    used_colors = {PRESET_STYLES[name].color for name in names if name in PRESET_STYLES}
    solid = (Style(color, "-", "h") for color in PALETTE if color not in used_colors)
    patterned = (Style(color, *pattern) for pattern, color in product(_FALLBACK_PATTERNS, PALETTE))
    custom_names = (name for name in names if name not in PRESET_STYLES)
    return PRESET_STYLES | dict(zip(custom_names, chain(solid, cycle(patterned)), strict=False))
