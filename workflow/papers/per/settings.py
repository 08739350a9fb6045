"""The toy problem's settings. The defaults are the paper's sizes; see docs/toys.md."""

from typing import Annotated

from pydantic import Field

from qladder.agents.config_types import NonNegativeFloat, PositiveInt, Section
from qladder.workflow.experiment import SeedCount


class Cliffwalk(Section):
    max_states: Annotated[PositiveInt, Field(ge=2, le=20)] = 16
    seeds: SeedCount = 10
    max_updates: Annotated[PositiveInt, Field(le=10**9)] = 100_000_000
    alpha: Annotated[NonNegativeFloat, Field(le=4)] = 1.0
    segments: Annotated[PositiveInt, Field(le=2**20)] = 32
