"""Formatting of numbers and names for figures, tables and messages."""

import math
from collections.abc import Callable, Iterable, Sequence

_SUFFIXES = ((1e9, "B"), (1e6, "M"), (1e3, "k"))
_MAX_SUFFIXED = 1e13


def format_number(number: float) -> str:
    """At most four significant digits, with a suffix: 200M, 37.5B, 0.25, 1e+19."""
    for magnitude, suffix in _SUFFIXES:
        if magnitude <= abs(number) < _MAX_SUFFIXED:
            return f"{number / magnitude:.4g}{suffix}"
    return f"{round(number, 12) + 0:.4g}"


def format_setting(value: object) -> str:
    """A setting's value as a study file spells it. A column of runs.csv may hold 3 as 3.0."""
    if isinstance(value, float):
        return "none" if math.isnan(value) else f"{value:.12g}"
    return str(value).lower() if str(value) in ("True", "False", "None") else str(value)


def format_range(numbers: Iterable[float], formatter: Callable[..., str] = format_number) -> str:
    """`MIN to MAX`, or one number if both format identically."""
    ordered = sorted(numbers)
    return " to ".join(dict.fromkeys([formatter(ordered[0]), formatter(ordered[-1])]))


def format_count(counts: int | Iterable[int], noun: str) -> str:
    """`1 seed`, `3 seeds` or `1 to 3 seeds`."""
    amount = format_range([counts] if isinstance(counts, int) else counts, "{:,}".format)
    return f"{amount} {noun}{'' if amount == '1' else 's'}"


def format_list(names: Sequence[str], max_count: int = 6, separator: str = ", ") -> str:
    """The first `max_count` names, and the number of omitted ones."""
    remainder = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return separator.join(names[:max_count]) + remainder


def format_series(names: Sequence[str]) -> str:
    """`a`, `a and b` or `a, b and c`."""
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def format_game_title(game: str) -> str:
    return game.replace("_", " ").title()[:40]


def format_run_title(agent: str, game: str, seed: object) -> str:
    return f"{agent} on {game}, seed {seed}"


def truncate_name(name: str, max_length: int = 36) -> str:
    """Elide the middle of a long name, because variants usually differ in their suffix."""
    name = " ".join(name.split())
    if len(name) <= max_length:
        return name
    return f"{name[: max_length // 2]}…{name[1 - max_length // 2 :]}"
