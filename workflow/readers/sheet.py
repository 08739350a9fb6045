"""A table of text cells, from delimited text or from records, and the parsers of its columns."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pandas as pd

from qladder.agents.config_types import parse_number
from qladder.agents.errors import UserError
from qladder.workflow.analysis.formats import unescape_formulas
from qladder.workflow.readers.headings import find_candidates
from qladder.workflow.readers.source import MAX_FRAMES, MAX_SCORE, RUN_KEY, ReadOptions

_SEPARATORS = ",;\t|"
_MAX_HEADER_LINE = 50
_MAX_COLUMN_COUNT = 5000
_DIGIT_SPACING = r"[\s'\u2019_]"
_SPREAD_SUFFIX = r"(?<=\d)\s*(?:\(?\s*(?:±|\+/?-|\$?\\pm).*|\([^()]*\))$"


def _build_number_pattern(decimal: str) -> str:
    group_separator = re.escape("," if decimal == "." else ".")
    integer_part = rf"(?:\d*|[1-9]\d{{0,2}}(?:{group_separator}\d{{3}})+)"
    return rf"[-+]?(?=[.,]?\d){integer_part}(?:{re.escape(decimal)}\d*)?(?:[eE][-+]?\d+)?"


def _parse_count(text: str) -> float:
    """A count has no decimals, so 250.000 and 250,000 are the same. NaN if invalid."""
    if text.isdecimal():
        return float(text)
    text = re.sub(r"[.,]0{1,2}$", "", re.sub(_DIGIT_SPACING, "", text))
    is_grouped = re.fullmatch(r"[1-9]\d{0,2}([.,]\d{3})+", text)
    number = parse_number(re.sub("[.,]", "", text) if is_grouped else text.replace(",", "."))
    return float(number) if isinstance(number, int) and 0 <= number <= MAX_FRAMES else np.nan


def map_distinct(cells: pd.Series, function: Callable[[str], object]) -> pd.Series:
    """`cells.map(function)`, with one call per distinct value. Strings become categories."""
    codes, distinct = pd.factorize(cells)
    values = pd.Series([function(cell) for cell in distinct.tolist()])
    values = values.astype("category") if values.dtype == "str" else values
    return pd.Series(values.array.take(codes), cells.index, name=cells.name)


def match_cells(cells: pd.Series, pattern: str | re.Pattern[str]) -> pd.Series:
    """`cells.str.fullmatch(pattern)`, with one match per distinct value."""
    compiled = re.compile(pattern)
    return map_distinct(cells, lambda cell: bool(compiled.fullmatch(cell)))


@dataclass(frozen=True)
class Sheet:
    """The index of `cells` is the number of each row's `unit` in the file `name`."""

    name: str
    cells: pd.DataFrame
    unit: str = "line"
    separator: str = ","
    decimal: str | None = None

    def __post_init__(self) -> None:
        if self.cells.empty:
            raise UserError(f"{self.name} has no rows of scores.")

    @property
    def headings(self) -> list[str]:
        return list(self.cells.columns)

    def filter_rows(self, mask: pd.Series) -> "Sheet":
        return self if mask.all() else replace(self, cells=self.cells[mask.to_numpy()])

    def reject_cells(self, cells: pd.Series, is_invalid: pd.Series, problem: str) -> None:
        if is_invalid.any():
            index, cell = next(iter(cells[is_invalid.to_numpy()].items()))
            problem = f"{cell.strip()[:40]!r} {problem}" if cell.strip() else "is empty"
            raise UserError(f"{self.name}, {self.unit} {index}: {cells.name} {problem}.")

    def get_labels(self, heading: str) -> pd.Series:
        return map_distinct(self.cells[heading], lambda cell: " ".join(cell.split()))

    def has_spreads(self, heading: str) -> bool:
        return bool(self.cells[heading].str.contains(_SPREAD_SUFFIX).any())

    def parse_text(self, heading: str) -> pd.Series:
        labels = self.get_labels(heading)
        self.reject_cells(labels, labels.eq(""), "is empty")
        names = labels.cat.categories.to_series()
        return map_distinct(
            labels, unescape_formulas(names).str.normalize("NFC").to_dict().__getitem__
        )

    def parse_counts(self, heading: str) -> pd.Series:
        cells = self.cells[heading]
        numbers = map_distinct(cells, _parse_count)
        self.reject_cells(cells, ~(numbers <= MAX_FRAMES), "is not an integer from 0 to 10^13")
        return numbers.astype(np.int64)

    def parse_numbers(self, heading: str) -> pd.Series:
        """The decimal mark is the one with which the whole column parses. A spread is dropped."""
        cells = self.cells[heading].astype(object)
        if self.decimal == "." or (self.decimal is None and self.separator != ";"):
            with suppress(ValueError):
                if ((numbers := cells.astype(float)).abs() < MAX_SCORE).all():
                    return numbers
        codes, _ = pd.factorize(cells)
        numbers = self._parse_formatted_numbers(cells.drop_duplicates())
        return pd.Series(numbers.to_numpy()[codes], cells.index, name=heading)

    def _parse_formatted_numbers(self, cells: pd.Series) -> pd.Series:
        stripped = cells.str.strip().str.replace(
            f"{_SPREAD_SUFFIX}|{_DIGIT_SPACING}", "", regex=True
        )
        stripped = stripped.str.replace("\u2212", "-")
        matches = {
            mark: stripped.str.fullmatch(_build_number_pattern(mark))
            for mark in self.decimal or ".,"
        }
        mark = max(matches, key=lambda mark: matches[mark].sum())
        self.reject_cells(cells, ~matches[mark], "is not a number in its column's format")
        if len(matches) > 1 and all(is_match.all() for is_match in matches.values()):
            # With semicolon separators, a dot is as likely a thousands separator as a comma.
            is_ambiguous = stripped.str.contains("[.,]" if self.separator == ";" else ",")
            self.reject_cells(
                cells, is_ambiguous, "may hold decimals or thousands. Specify which with --decimal"
            )
        digits = stripped.str.replace("," if mark == "." else ".", "").str.replace(",", ".")
        numbers = digits.astype(float)
        self.reject_cells(cells, ~(numbers.abs() < MAX_SCORE), "is too large")
        return numbers


def _make_headings(name: str, cells: list[str]) -> list[str]:
    """Distinct, non-empty headings. A repeated one gets a suffix that `normalise_heading` drops."""
    if len(cells) > _MAX_COLUMN_COUNT:
        raise UserError(f"{name} has {len(cells):,} columns; the limit is {_MAX_COLUMN_COUNT:,}.")
    headings, counts = [], Counter[str]()
    for number, cell in enumerate(cells, start=1):
        heading = " ".join(cell.split()) or f"column {number}"
        headings.append(heading + "'" * counts[heading])
        counts[heading] += 1
    return headings


def make_record_sheet(name: str, records: pd.DataFrame, unit: str = "record") -> Sheet:
    """`records` has an index from 0. A missing value becomes an empty cell."""
    cells = records.astype(object).where(records.notna(), "").map(str).astype(object)
    cells.columns = pd.Index(_make_headings(name, list(map(str, records.columns))))
    return Sheet(name, cells.set_axis(records.index + 1), unit, decimal=".")


def _find_header(lines: list[str], options: ReadOptions) -> tuple[int, str, list[str]]:
    """The index, separator and cells of the first line with the most roles, then the most cells."""
    headers = [
        (index, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
        for (index, line), separator in product(enumerate(lines), _SEPARATORS)
        if not line.startswith("#{")  # a monitor file's metadata
    ]
    return max(
        headers,
        key=lambda header: (
            len(find_candidates(header[2], options)),
            any(map(str.strip, header[2])),
            sum(bool(cell.strip()) for cell in header[2][1:]),
        ),
        default=(0, ",", []),
    )


def _drop_filler_rows(cells: pd.DataFrame, header: list[str]) -> pd.DataFrame:
    """Drop empty rows, Markdown's rules and fences, and the header, which may be repeated."""
    fillers = cells
    for index, heading in enumerate(header):
        pattern = rf"\s*(:?[-=`]{{3,}}:?|\ufeff?{re.escape(heading.strip())})?\s*"
        fillers = fillers[match_cells(fillers[index], pattern).to_numpy(bool)]
    return cells[~cells.index.isin(fillers.index)]


def read_sheet(name: str, text: str, options: ReadOptions) -> Sheet:
    """Any of `_SEPARATORS` separates. Lines may precede the header, and rows may be empty."""
    lines = text.split("\n", _MAX_HEADER_LINE)
    first_lines = [line[: csv.field_size_limit()] for line in lines[:_MAX_HEADER_LINE]]
    header_index, separator, header = _find_header(first_lines, options)
    headings = _make_headings(name, header)
    # Labels have few distinct values, so as categories they are fast to read and to group.
    roles = find_candidates(headings, options)
    labels = ["", *(heading for role in RUN_KEY for heading in roles.get(role, ()))]
    dtypes: dict[Hashable, str] = {
        index: "category" if heading in labels else "object"
        for index, heading in enumerate([*headings, ""])
    }
    try:
        cells = pd.read_csv(
            io.BytesIO("\n".join([""] * header_index + lines[header_index:]).encode()),
            sep=separator,
            names=range(len(header) + 1),  # a row may end with a separator
            dtype=dtypes,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        raise UserError(f"{name} is not a regular table: {str(error).strip()}") from None
    cells = _drop_filler_rows(cells.set_axis(cells.index + 1).iloc[header_index:], header)
    cells.columns = pd.Index([*headings, ""])
    sheet = Sheet(name, cells.iloc[:, :-1], "line", separator, options.decimal)
    surplus = map_distinct(cells[""].rename("the cell"), str.strip)
    sheet.reject_cells(surplus, surplus.ne(""), "is beyond the last column")
    return sheet
