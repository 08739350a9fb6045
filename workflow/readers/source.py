"""The options that every reader takes, and the `Source` that it returns."""

import gzip
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from qladder.agents.errors import UserError, make_unknown_name_error
from qladder.workflow.analysis.text import format_count, format_list, format_range

MAX_BYTE_COUNT = 200_000_000
MAX_SCORE = 1e15
MAX_FRAMES = 10**13
ROLES = ("agent", "game", "seed", "frames", "steps", "score")
RESTART_MODES = ("rewind", "append", "sort")
RUN_KEY = ["agent", "game", "seed"]
# The seed of a mean whose runs are not given. It counts as one run, and so gets no interval.
MEAN_SEED = "mean"


@dataclass(frozen=True)
class ReadOptions:
    """Values for files that do not specify them. See docs/compare.md."""

    agent: str | None = None
    game: str | None = None
    frames: int | None = None
    protocol: str | None = None
    frames_per_step: int | None = None
    decimal: str | None = None
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)  # headings by role
    ignore_columns: Sequence[str] = ()
    restarts: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise make_unknown_name_error("decimal mark", self.decimal, [], "It is '.' or ','.")
        if self.restarts not in (None, *RESTART_MODES):
            raise make_unknown_name_error("value of --restarts", self.restarts, RESTART_MODES)
        for count in (self.frames, self.frames_per_step):
            if count is not None and not 1 <= count <= MAX_FRAMES:
                raise UserError("--frames and --frames-per-step must be from 1 to 10^13.")
        for role, headings in self.columns.items():
            if role not in ROLES:
                raise make_unknown_name_error("role of a column", role, ROLES)
            if len(headings) > 1 and role != "agent":
                raise UserError(f"--column {role} is given twice. Only agent can be repeated.")
        if {"frames", "steps"} <= self.columns.keys():
            raise UserError("Give --column frames or --column steps, not both.")

    def require_value(self, option: str, name: object) -> str | int:
        """The value of `--agent`, `--game` or `--frames`, for the file `name` that lacks it."""
        if (value := getattr(self, option)) is None:
            raise UserError(f"{name} does not state its {option}. Specify it with --{option}.")
        return value

    def convert_steps(self, steps: pd.Series, name: object) -> pd.Series:
        """`steps` as frames."""
        if self.frames_per_step is None:
            raise UserError(
                f"{name}: {steps.name!r} may count frames or agent steps, which on Atari are four "
                "frames each. Specify which with --frames-per-step 1 or 4."
            )
        if int(steps.max()) * self.frames_per_step > MAX_FRAMES:
            raise UserError(f"{name}: {steps.name!r} times --frames-per-step exceeds 10^13.")
        return steps * self.frames_per_step


@dataclass
class Source:
    """`rows` has agent, game, frames and score, and optionally seed, protocol and max_frames.

    Without `seed`, the rows are one run per game, numbered among the sources of equal `metric`.
    Agents of one name are pooled only if their sources have the same `origin`.
    """

    name: str
    format: str
    rows: pd.DataFrame
    used_columns: Mapping[str, Sequence[str]] = field(default_factory=dict)  # headings by role
    ignored_columns: Sequence[str] = ()
    notes: Sequence[str] = ()
    origin: str = "table"
    metric: str = ""

    def describe(self) -> str:
        rows = self.rows
        runs = rows[RUN_KEY].drop_duplicates()
        seed_counts = runs[runs["seed"] != MEAN_SEED].groupby(["agent", "game"]).size()
        used = [
            f"{role}={format_list(names, separator=' + ')}"
            for role, names in self.used_columns.items()
        ]
        parts = [
            *(
                f"{format_count(len(names), role)} ({format_list(names)})"
                for role in ("agent", "game")
                if (names := runs[role].unique().tolist())
            ),
            format_count(seed_counts, "seed") if len(seed_counts) else "means without runs",
            f"{format_range([rows['frames'].min(), rows['frames'].max()])} frames",
            *([f"used {', '.join(used)}"] if used else []),
            f"ignored {format_list(self.ignored_columns, 20) or 'nothing'}",
        ]
        return f"{self.name}: {self.format}; {'; '.join(parts)}."


def read_bytes(path: Path) -> bytes:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            content = file.read(MAX_BYTE_COUNT + 1)
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot read {path}: {reason}.") from None
    if len(content) > MAX_BYTE_COUNT:
        raise UserError(f"{path} is over {MAX_BYTE_COUNT // 10**6} MB. Average its episodes first.")
    return content


def read_text(path: Path) -> str:
    """The decoded content, with `\\n` as the line terminator."""
    try:
        text = read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    if not text or text.isspace():
        raise UserError(f"{path} is empty.")
    if "\0" in text:
        raise UserError(f"{path} contains NUL characters. Save it as 'CSV UTF-8'.")
    return text.replace("\r\n", "\n").replace("\r", "\n")
