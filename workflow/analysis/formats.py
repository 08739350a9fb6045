"""Tables as CSV, Markdown and LaTeX, with names escaped for each format."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from qladder.workflow.analysis import latex

escape_latex = latex.escape_latex

_TEXT_COLUMNS = (
    "run",
    "agent",
    "name",
    "preset",
    "game",
    "protocol",
    "changes",
    "versions",
    "sweep",
)
_USER_NAME_COLUMNS = ("agent", "name", "sweep")
# A spreadsheet evaluates a cell that starts with one of these, unless an apostrophe precedes it.
_FORMULA_PREFIX = r"'*[=+\-@\t\r]"


def _substitute_prefix(column: pd.Series, pattern: str, replacement: str) -> pd.Series:
    names = (name for name in column.unique() if isinstance(name, str))
    replacements = {
        name: re.sub(pattern, replacement, name) for name in names if re.match(pattern, name)
    }
    return column.replace(replacements) if replacements else column


def unescape_formulas(names: pd.Series) -> pd.Series:
    """Remove the apostrophe that `to_csv` prepends to text that would parse as a formula."""
    return _substitute_prefix(names, f"^'(?={_FORMULA_PREFIX})", "")


def add_missing_columns(table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Each of `names` that `table` lacks is added as all NaN."""
    columns = {
        name: pd.Series(index=table.index, dtype="str" if name in _TEXT_COLUMNS else "float64")
        for name in names
        if name not in table
    }
    return table.assign(**columns)


def read_csv(path: Path) -> pd.DataFrame:
    """Only an empty cell is NaN: an agent may be called NA, and a hash may look like 1e5."""
    dtypes = dict.fromkeys(_TEXT_COLUMNS, "str")
    table = pd.read_csv(path, dtype=dtypes, keep_default_na=False, na_values=[""])
    return table.assign(
        **{name: unescape_formulas(table[name]) for name in _USER_NAME_COLUMNS if name in table}
    )


def _format_float(number: float) -> str:
    return "" if math.isnan(number) else f"{number:.12g}"


def to_csv(table: pd.DataFrame) -> str:
    text_columns = table.select_dtypes(["object", "str"])
    escaped = {
        str(name): _substitute_prefix(text_columns[name], f"^(?={_FORMULA_PREFIX})", "'")
        for name in text_columns
    }
    # Several times faster than `float_format` alone.
    numbers = {
        str(name): pd.Series(list(map(_format_float, table[name].tolist())), table.index, object)
        for name in table.select_dtypes("float64")
    }
    table = table.assign(**escaped, **numbers)
    return table.to_csv(index=False, float_format="%.12g", lineterminator="\n")


def escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(text.split()))


@dataclass(frozen=True)
class Table:
    """`data` is numeric, with HNS as a fraction; `formatted` holds the strings to display.

    `bold_cells` are (row, column) positions in `formatted`. Its first `key_column_count` columns
    identify a row, and are repeated if the LaTeX table is split.
    """

    name: str
    title: str
    note: str
    data: pd.DataFrame
    formatted: pd.DataFrame
    bold_cells: frozenset[tuple[int, int]] = frozenset()
    key_column_count: int = 1

    def _list_rows(self) -> list[list[str]]:
        return [list(self.formatted.columns), *self.formatted.to_numpy().tolist()]

    def to_markdown(self) -> str:
        rows = [list(map(escape_markdown, row)) for row in self._list_rows()]
        for row, column in self.bold_cells:
            rows[1 + row][column] = f"**{rows[1 + row][column]}**"
        lines = [f"| {' | '.join(row)} |" for row in rows]
        lines.insert(1, "|---" * self.formatted.shape[1] + "|")
        caption = f"**{escape_markdown(self.title)}.** {escape_markdown(self.note)}"
        return "\n".join([caption, "", *lines, ""])

    def to_latex(self) -> str:
        rows = self._list_rows()
        return latex.format_table(
            self.name, self.title, self.note, rows, self.bold_cells, self.key_column_count
        )

    def render_files(self) -> dict[str, bytes]:
        """File contents by file name."""
        texts = {"csv": to_csv(self.data), "md": self.to_markdown(), "tex": self.to_latex()}
        return {f"{self.name}.{suffix}": text.encode() for suffix, text in texts.items()}
