"""The interface between the loop and an agent. Any implementation can be trained and resumed."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

from qladder.agents.config import Config
from qladder.agents.plugins import load_plugin
from qladder.agents.state import State
from qladder.agents.training.hardware import Hardware
from qladder.agents.training.noise import seed_initialisation
from qladder.agents.training.stopwatch import Stopwatch
from qladder.agents.types import Spaces, Step

DEFAULT_FACTORY = "qladder.agents.build:build_q_learning_agent"


class Player(Protocol):
    """Runs evaluation episodes in several environments at once, without learning."""

    def act(self, observations: np.ndarray) -> np.ndarray: ...

    def observe(self, step: Step) -> None: ...

    def finish(self, env: int) -> Mapping[str, float]:
        """Called when an episode ends. May return `arm`, `value_estimate`, `discounted_return`."""


class Trial(NamedTuple):
    role: str  # the episodes of the role "score" are the agent's score
    player: Player


class Agent(Protocol):
    """Each step calls `act`, then `learn` while the environments step, then `observe`.

    An agent may also define `collect_metrics()`, which returns a dict of values to log.
    """

    def act(self, observations: np.ndarray) -> np.ndarray:
        """An action for each environment."""

    def learn(self) -> None:
        """Make the updates that are due."""

    def observe(self, step: Step) -> None: ...

    def trials(self, envs: int, rng: np.random.Generator) -> Iterator[Trial]:
        """One evaluation. Each trial is run to completion before the next is requested."""

    def weights(self) -> dict[str, Tensor]:
        """Everything that `trials` depends on."""

    def load_weights(self, weights: dict[str, Tensor]) -> None: ...

    def state_dict(self) -> State:
        """Everything that training changes, including random generators."""

    def load_state_dict(self, state: State) -> None: ...


def build_agent(config: Config, spaces: Spaces, hardware: Hardware, stopwatch: Stopwatch) -> Agent:
    """While the factory runs, torch's global generators are seeded from the run's seed."""
    factory = load_plugin(config.factory or DEFAULT_FACTORY)
    with seed_initialisation(config, hardware.device):
        return factory(config, spaces, hardware, stopwatch)
