"""The points of a sweep: a grid over lists, times a random search over ranges.

Sampling uses only SHA-256 and decimal arithmetic, so no machine or library version affects it.
"""

import decimal
import hashlib
import itertools
import math
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from typing import Any, Self

from qladder.agents.config_types import parse_number
from qladder.agents.errors import UserError, make_unknown_name_error
from qladder.agents.presets import Settings

DISTRIBUTIONS = ("uniform", "log_uniform", "int_uniform", "int_log_uniform")
SIGNIFICANT_DIGITS = 3
MAX_CONSECUTIVE_DUPLICATES = 5000
_DECIMAL_CONTEXT = decimal.Context(prec=28, rounding=decimal.ROUND_HALF_EVEN)


@dataclass(frozen=True)
class Range:
    """A distribution over the closed interval from `low` to `high`."""

    distribution: str
    low: Decimal
    high: Decimal

    @classmethod
    def parse(cls, key: str, distribution: str, bounds: Any) -> Self:
        if distribution not in DISTRIBUTIONS:
            raise make_unknown_name_error(f"distribution of {key}", distribution, DISTRIBUTIONS)
        prefix = f"Bad range {bounds!r} for {key}: {distribution} takes [LOW, HIGH]"
        values = bounds if isinstance(bounds, list) else []
        numbers = [None if isinstance(value, bool) else parse_number(value) for value in values]
        if len(numbers) != 2 or not all(
            isinstance(number, int | float) and abs(number) < 1e100 for number in numbers
        ):
            raise UserError(f"{prefix}, two finite numbers.")
        parsed = cls(distribution, *(Decimal(repr(number)) for number in numbers))
        if parsed.low >= parsed.high:
            raise UserError(f"{prefix} with LOW below HIGH.")
        if parsed.is_logarithmic and parsed.low <= 0:
            raise UserError(f"{prefix} with LOW above 0.")
        if parsed.is_integer and any(bound != int(bound) for bound in (parsed.low, parsed.high)):
            raise UserError(f"{prefix}, two integers.")
        return parsed

    @property
    def is_logarithmic(self) -> bool:
        return "log" in self.distribution

    @property
    def is_integer(self) -> bool:
        return self.distribution.startswith("int")

    def compute_quantile(self, probability: Decimal) -> int | float:
        """The inverse CDF, to `SIGNIFICANT_DIGITS` of the range's width or of a smaller value."""
        with decimal.localcontext(_DECIMAL_CONTEXT):
            low, end = self.low, self.high + self.is_integer
            if self.is_logarithmic:
                value = low * (probability * (end / low).ln()).exp()
                scale = min(value, end - low)
            else:
                value, scale = low + probability * (end - low), end - low
            if self.is_integer:
                value = Decimal(math.floor(value))
            rounded = round(value, SIGNIFICANT_DIGITS - 1 - scale.adjusted())
            value = min(max(rounded, self.low), self.high)
        return int(value) if value == int(value) else float(value)


def is_swept(value: Any) -> bool:
    return isinstance(value, list | Range)


def _draw_probability(key: str, index: int) -> Decimal:
    """Uniform in [0, 1). It depends on no other key, entry, game or seed."""
    digest = hashlib.sha256(f"{key}:{index}".encode()).digest()
    return Decimal(f"{int.from_bytes(digest) % 10**15}e-15")


@cache
def sample_points(ranges: tuple[tuple[str, Range], ...], sample_count: int) -> list[Settings]:
    """The first `sample_count` distinct points of one fixed sequence."""
    points: dict[tuple, Settings] = {}
    index = last_new_index = 0
    while len(points) < sample_count:
        point = {key: each.compute_quantile(_draw_probability(key, index)) for key, each in ranges}
        if (values := tuple(point.values())) not in points:
            points[values], last_new_index = point, index
        elif index - last_new_index > MAX_CONSECUTIVE_DUPLICATES:
            raise UserError(
                f"samples={sample_count} exceeds the {len(points)} distinct points found in "
                f"{', '.join(point)}. Lower it, or widen a range."
            )
        index += 1
    return list(points.values())


def list_points(swept: Settings, sample_count: int | None, max_count: int) -> list[Settings]:
    """Every combination of the lists in `swept`, with each sample of its ranges."""
    ranges = {key: value for key, value in swept.items() if isinstance(value, Range)}
    lists = {key: value for key, value in swept.items() if key not in ranges}
    if ranges and not sample_count:
        raise UserError(f"{', '.join(ranges)} is a range, so the agent needs `samples: N`.")
    samples = sample_points(tuple(ranges.items()), sample_count) if ranges else [{}]
    if not 0 < len(samples) * math.prod(map(len, lists.values())) <= max_count:
        raise UserError(f"The sweep of {', '.join(swept)} must give 1 to {max_count:,} runs.")
    return [
        swept | sample | dict(zip(lists, values, strict=True))
        for sample in samples
        for values in itertools.product(*lists.values())
    ]
