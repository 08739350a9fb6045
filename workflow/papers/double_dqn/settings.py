"""The toy problems' settings. The defaults are the paper's sizes; see docs/toys.md."""

from typing import Annotated

from pydantic import Field

from qladder.agents.config_types import PositiveInt, Section


class OverestimationActions(Section):
    max_actions: Annotated[PositiveInt, Field(ge=2, le=4096)] = 1024
    repetitions: Annotated[PositiveInt, Field(ge=2, le=100_000)] = 100


class OverestimationPolynomials(Section):
    points: Annotated[PositiveInt, Field(ge=13, le=10_000)] = 1000
