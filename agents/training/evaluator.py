"""The built-in player, which also compares its value estimates with the returns that follow."""

from collections.abc import Mapping

import numpy as np
import torch

from qladder.agents.exploration.arms import build_arm_table
from qladder.agents.losses.targets import unrescale_value
from qladder.agents.state import Stateful
from qladder.agents.training.actor import Actor
from qladder.agents.types import Step


class Evaluator(Stateful):
    saved = ("actor", "estimate_sums", "return_sums", "discount_sums")

    def __init__(self, actor: Actor) -> None:
        self.actor = actor
        self.discounts = build_arm_table(actor.config)[:, 1].astype(np.float64)
        # Sums over the states of each episode: of max Q, of the discounted return, and of the
        # discount that each state applies to the next reward.
        self.estimate_sums, self.return_sums, self.discount_sums = np.zeros((3, len(actor.records)))

    def act(self, observations: np.ndarray) -> np.ndarray:
        actions = self.actor.select_actions(observations, 0)
        self.estimate_sums += self._convert_to_reward_units(
            self.actor.output.q_values[:, 0].max(-1)
        )
        return actions

    def get_action_values(self) -> np.ndarray:
        """[E, A]: the values behind the latest actions, in units of reward."""
        return self._convert_to_reward_units(self.actor.output.action_values)

    def observe(self, step: Step) -> None:
        records = self.actor.record_step(step).records
        self.discount_sums += 1
        self.return_sums += self.discount_sums * records["rewards"][:, 0]
        self.discount_sums *= self.discounts[records["arm"]] * records["nonterminal"]
        self.actor.record_returns(step)

    def finish(self, env: int) -> Mapping[str, float]:
        record = self.actor.records[env]
        state_count = int(record["episode_step"]) + 1
        measurements = {
            "arm": int(record["arm"]),
            "value_estimate": float(self.estimate_sums[env]) / state_count,
            "discounted_return": float(self.return_sums[env]) / state_count,
        }
        self.estimate_sums[env] = self.return_sums[env] = self.discount_sums[env] = 0
        return measurements

    def _convert_to_reward_units(self, values: np.ndarray) -> np.ndarray:
        if not self.actor.config.target.rescale:
            return values
        return unrescale_value(torch.from_numpy(values)).numpy()
