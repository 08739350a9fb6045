"""LaTeX floats that pdflatex sets within the margins of a two-column document.

Lengths are in points, estimated for Computer Modern at `_FONT`. Tables need array and booktabs.
"""

import math
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from itertools import batched
from typing import NamedTuple

_FONT = r"\fontsize{8}{9.5}\selectfont\setlength{\tabcolsep}{3pt}"
_CELL_PADDING = 6
# Slightly under those of the article class, which is narrower than most conference styles.
_COLUMN_WIDTH, _TEXT_WIDTH = 225, 465
_MAX_LINE_COUNT = 44
_MIN_WRAPPED_WIDTH = 56
_MAX_WORD_LENGTH = 15
_MAX_QUEUED_FLOAT_COUNT = 4  # LaTeX fails when a document has 52 floats waiting for a page
_CHARACTER_WIDTHS = (
    dict.fromkeys("ABCDEFGHJKLNOPQRSTUVXYZ=+±<>-", 6.7)
    | dict.fromkeys("mwMW%@&#", 8.7)
    | dict.fromkeys("0123456789", 4.3)
    | dict.fromkeys("frtI()", 3.4)
    | dict.fromkeys("ijl .,:;[]'", 2.8)
)
_DEFAULT_CHARACTER_WIDTH, _BOLD_INCREASE = 4.7, 0.18
_NUMERIC_CELL = re.compile(r"[-+]?\d([\d.,%±()\- ]|to|[kMB]\b)*|missing|")

_GREEK_LETTERS = """alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi -
    pi rho varsigma sigma tau upsilon phi chi psi omega""".split()  # noqa: SIM905
_MATH_SYMBOLS = {chr(0x3B1 + index): name for index, name in enumerate(_GREEK_LETTERS)}
_MATH_SYMBOLS |= {"Γ": "Gamma", "Δ": "Delta", "Λ": "Lambda", "Σ": "Sigma", "Ω": "Omega"}
_MATH_SYMBOLS |= {"±": "pm", "\xd7": "times", "≤": "leq", "≥": "geq", "≈": "approx", "·": "cdot"}
_MATH_SYMBOLS |= {"→": "to", "†": "dagger", "∞": "infty"}
_ESCAPES = (
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': "''"}
    | {"[": "{[}", "]": "{]}", "*": "{*}", "…": r"\ldots{}", "²": "$^2$"}
    | {symbol: f"$\\{name}$" for symbol, name in _MATH_SYMBOLS.items()}
    | {"\N{MINUS SIGN}": "$-$", "\N{GREEK SMALL LETTER OMICRON}": "$o$"}
)
# What pdflatex's default font encoding has beyond ASCII: some letters, dashes, quotes and accents.
_SUPPORTED_CHARACTER = re.compile(
    "[ -~ßæÆœŒøØłŁ\u2013\u2014\u2018\u2019\u201c\u201d]"
    "|[A-Za-z][\u0300-\u0303\u0308\u030a\u030c\u0327]"
)
_MAX_ACCENTED_CHARACTER = "\u017f"

Row = Sequence[str]


class _Column(NamedTuple):
    """Cells wrap between words if the column gets less than `full_width`."""

    is_numeric: bool
    min_width: float
    full_width: float


def _escape_character(character: str) -> str:
    if character in _ESCAPES:
        return _ESCAPES[character]
    decomposed = unicodedata.normalize("NFD", character)
    is_in_range = decomposed == character or character <= _MAX_ACCENTED_CHARACTER
    if is_in_range and _SUPPORTED_CHARACTER.fullmatch(decomposed):
        return character
    return f"(U+{ord(character):04X})"


def _escape_word(word: str) -> str:
    escaped = "".join(map(_escape_character, word))
    return re.sub(r"(?<![^(])-(?=\d)", "$-$", escaped).replace("--", "-{}-")


def _split_word(word: str) -> list[str]:
    """The parts between which a long word may break: after punctuation if it has any."""
    if len(word) <= _MAX_WORD_LENGTH:
        return [word]
    parts = re.split(r"(?<=[_/=,:.-])(?=\D)", word)
    return [
        "".join(chunk) for part in parts for chunk in batched(part, _MAX_WORD_LENGTH, strict=False)
    ]


def _estimate_width(text: str) -> float:
    return sum(
        _CHARACTER_WIDTHS.get(character, _DEFAULT_CHARACTER_WIDTH)
        if character.isascii() or character in _ESCAPES
        else _DEFAULT_CHARACTER_WIDTH * (1 + len(_escape_character(character)))
        for character in text
    )


def _split_lines(cell: str, is_stacked: bool) -> list[str]:
    """If `is_stacked`, the parenthesised part of a numeric cell gets its own line."""
    return re.split(r" (?=\()", cell) if is_stacked and _NUMERIC_CELL.fullmatch(cell) else [cell]


def _measure_column(heading: str, cells: Row, is_stacked: bool) -> _Column:
    lines = [line for cell in cells for line in _split_lines(cell, is_stacked)]
    words = {part for word in " ".join([heading, *cells]).split() for part in _split_word(word)}
    word_width = max(map(_estimate_width, words), default=0)
    line_width = max(map(_estimate_width, lines), default=0)
    if is_numeric := all(map(_NUMERIC_CELL.fullmatch, cells)):
        value_width = max((_estimate_width(cell.partition(" (")[0]) for cell in cells), default=0)
        bold_width = (value_width if is_stacked else line_width) + _BOLD_INCREASE * value_width
        min_width = max(word_width, line_width, bold_width)
    else:
        min_width = max(word_width, min(line_width, _MIN_WRAPPED_WIDTH))
    full_width = max(min_width, line_width, _estimate_width(heading) / 2)
    return _Column(is_numeric, min_width + _CELL_PADDING, full_width + _CELL_PADDING)


def _group_columns(columns: Sequence[_Column], key_column_count: int) -> list[list[int]]:
    """The fewest groups of column indices that fit the text. Each starts with the key columns.

    Groups have an even number of other columns, which keeps a score beside its published one.
    """
    keys, others = range(key_column_count), range(key_column_count, len(columns))
    for group_count in range(1, len(others) + 1):
        size = 2 * math.ceil(len(others) / group_count / 2)
        groups = [[*keys, *group] for group in batched(others, size, strict=False)]
        if all(sum(columns[i].min_width for i in group) <= _TEXT_WIDTH for group in groups):
            return groups
    return [[*keys, index] for index in others] or [list(keys)]


def _allocate_widths(columns: Sequence[_Column], total_width: float) -> list[float]:
    """Spare width goes to the columns that wrap, and the remainder to all equally."""
    spare_width = total_width - sum(column.min_width for column in columns)
    deficits = [column.full_width - column.min_width for column in columns]
    fraction = min(1, max(0, spare_width) / (sum(deficits) or 1))
    remainder = (spare_width - fraction * sum(deficits)) / len(columns)
    return [
        column.min_width + fraction * deficit + remainder
        for column, deficit in zip(columns, deficits, strict=True)
    ]


def _count_lines(cell: str, width: float, is_stacked: bool) -> int:
    if len(lines := _split_lines(cell, is_stacked)) > 1:
        return len(lines)
    ratio = _estimate_width(cell) / (width - _CELL_PADDING)
    return 1 if ratio <= 1.001 else math.ceil(1.15 * ratio)  # wrapped lines are not full


def _split_rows(line_counts: Sequence[int]) -> Iterator[range]:
    """Consecutive ranges of row indices, each at most a page high and all about equally so."""
    limit = sum(line_counts) / max(1, math.ceil(sum(line_counts) / _MAX_LINE_COUNT))
    start, total = 0, 0
    for index, line_count in enumerate(line_counts):
        if total >= limit or (total and total + line_count > _MAX_LINE_COUNT):
            yield range(start, index)
            start, total = index, 0
        total += line_count
    yield range(start, len(line_counts))


def escape_latex(text: str) -> str:
    """Long words may break, and a character that pdflatex cannot set becomes its code point."""
    return " ".join(
        r"\allowbreak{}".join(map(_escape_word, _split_word(word))) for word in text.split()
    )


def _format_cell(cell: str, is_stacked: bool, is_bold: bool) -> str:
    """The parenthesised part of a numeric cell is never bold."""
    value, *details = map(escape_latex, _split_lines(cell, is_stacked=True))
    # Within a cell, `\\` would end the row and `\newline` would ignore the alignment.
    separator = r"\linebreak{}" if is_stacked else " "
    return separator.join([rf"\textbf{{{value}}}" if is_bold else value, *details])


def _format_floats(
    environment: str, label: str, title: str, note: str, bodies: Sequence[str]
) -> str:
    """A float for each of `bodies`. Only the first has `note` and `label`."""
    floats = []
    for number, body in enumerate(bodies, 1):
        heading = escape_latex(title) + (f" ({number} of {len(bodies)})" if len(bodies) > 1 else "")
        caption = rf"\caption{{{heading}.}}"
        if number == 1:
            caption = rf"\caption[{heading}]{{{heading}. {escape_latex(note)}}}\label{{{label}}}"
        parts = [caption, body] if environment.startswith("table") else [body, caption]
        floats += [
            rf"\begin{{{environment}}}[tp]",
            r"\centering",
            *parts,
            rf"\end{{{environment}}}",
        ]
        if number % _MAX_QUEUED_FLOAT_COUNT == 0:
            floats.append(r"\clearpage")
    return "\n".join([*floats, ""])


def format_figure(name: str, title: str, note: str, filename: str, page_count: int) -> str:
    """Floats across both columns, one for each page of the PDF `filename`. Requires graphicx."""
    size = r"width=\linewidth,height=0.8\textheight,keepaspectratio"
    bodies = [
        rf"\includegraphics[page={page},{size}]{{{filename}}}" for page in range(1, page_count + 1)
    ]
    return _format_floats("figure*", f"fig:{name}", title, note, bodies)


def _format_tabular(columns: Sequence[_Column], widths: Sequence[float], rows: list[Row]) -> str:
    specifications = (
        rf">{{\ragged{'left' if column.is_numeric else 'right'}\arraybackslash}}"
        rf"p{{\dimexpr {0.995 * width / sum(widths):.4f}\linewidth-2\tabcolsep}}"
        for column, width in zip(columns, widths, strict=True)
    )
    header, *body = (" & ".join(row) + r" \\" for row in rows)
    opening = rf"\begin{{tabular}}{{{''.join(specifications)}}}"
    lines = [r"\smallskip" + _FONT, opening, r"\toprule", header, r"\midrule", *body]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def format_table(
    name: str,
    title: str,
    note: str,
    rows: Sequence[Row],
    bold_cells: Collection[tuple[int, int]],
    key_column_count: int,
) -> str:
    """`rows[0]` is the header. A table that exceeds a page is split by rows and by columns."""
    header, *body = rows
    layouts = {}
    for is_stacked in (False, True):
        columns = [
            _measure_column(heading, [row[index] for row in body], is_stacked)
            for index, heading in enumerate(header)
        ]
        layouts[is_stacked] = columns, _group_columns(columns, key_column_count)
    is_stacked = len(layouts[False][1]) > len(layouts[True][1]) == 1
    columns, groups = layouts[is_stacked]
    is_narrow = sum(column.full_width for column in columns) <= _COLUMN_WIDTH
    bodies = []
    for group in groups:
        group_columns = [columns[index] for index in group]
        widths = _allocate_widths(group_columns, _COLUMN_WIDTH if is_narrow else _TEXT_WIDTH)
        line_counts = [
            max(_count_lines(row[i], w, is_stacked) for i, w in zip(group, widths, strict=True))
            for row in body
        ]
        for row_indices in _split_rows(line_counts):
            cells: list[Row] = [[escape_latex(header[index]) for index in group]]
            cells += [
                [_format_cell(body[r][c], is_stacked, (r, c) in bold_cells) for c in group]
                for r in row_indices
            ]
            bodies.append(_format_tabular(group_columns, widths, cells))
    return _format_floats("table" if is_narrow else "table*", f"tab:{name}", title, note, bodies)
