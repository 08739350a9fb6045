"""The toy problem's settings. The defaults are the paper's sizes; see docs/toys.md."""

from typing import Annotated

from pydantic import Field

from qladder.agents.config_types import Fraction, PositiveFloat, PositiveInt, Section
from qladder.workflow.experiment import SeedCount

# How an update chooses its state-action pairs, which the paper does not state.
SAMPLER_LABELS = {"all": "every state-action pair", "policy": "actions drawn from the policy"}


class Corridor(Section):
    max_actions: Annotated[PositiveInt, Field(ge=5, le=160)] = 20
    seeds: SeedCount = 10
    updates: Annotated[PositiveInt, Field(le=10**7)] = 20_000
    learning_rate: Annotated[PositiveFloat, Field(le=100)] = 8.0
    policy_batch: Annotated[PositiveInt, Field(le=10**6)] = 32
    policy_learning_rate: Annotated[PositiveFloat, Field(le=100)] = 0.3
    discount: Annotated[Fraction, Field(gt=0, lt=1)] = 0.95
