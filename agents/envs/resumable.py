"""Exact resume for a deterministic environment: repeat the last reset and replay the actions.

A mid-episode snapshot would be faster to restore, but ALE's are not exact for every game.
"""

import zlib
from typing import Any

import gymnasium as gym
import numpy as np

from qladder.agents.envs.external import ExternalEnv
from qladder.agents.errors import UserError


class ChecksumMismatchError(UserError):
    """Replaying a checkpoint's actions did not reproduce its observation."""


class Resumable(gym.Wrapper):
    """An environment whose state persists across resets must have `snapshot` and `restore`."""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        rng = self.np_random
        self.reset_state: dict[str, Any] = {
            "seed": seed,
            "rng": rng.bit_generator.state if isinstance(rng, np.random.Generator) else None,
            "snapshot": getattr(self.env, "snapshot", bytes)(),
        }
        if isinstance(self.env, ExternalEnv):
            self.reset_state["seeding"] = self.env.seeding
        self.actions: list[int] = []
        self.observation, info = self.env.reset(seed=seed, options=options)
        return self.observation, info

    def step(self, action: int) -> Any:
        self.actions.append(action)
        self.observation, *outcome = self.env.step(action)
        return self.observation, *outcome

    def state_dict(self) -> dict[str, Any]:
        actions = np.array(self.actions, np.int32)
        return self.reset_state | {"actions": actions, "checksum": self._compute_checksum()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["snapshot"]:
            self.get_wrapper_attr("restore")(state["snapshot"])
        if state["rng"] and isinstance(self.np_random, np.random.Generator):
            self.np_random.bit_generator.state = state["rng"]
        if isinstance(self.env, ExternalEnv):  # older checkpoints have no "seeding"
            self.env.seeding = state.get("seeding", self.env.seeding | {"seeds_every_reset": False})
        self.reset(seed=state["seed"])
        for action in state["actions"].tolist():
            *_, terminated, truncated, _ = self.step(action)
            if terminated or truncated:  # a mismatch; stepping further is undefined
                break
        checksum = self._compute_checksum()
        if checksum != state["checksum"] or len(self.actions) != len(state["actions"]):
            raise ChecksumMismatchError(
                f"Cannot resume: environment checksum mismatch after replaying {len(self.actions)} "
                f"of {len(state['actions'])} actions (expected {state['checksum']:08x}, "
                f"got {checksum:08x}). {self._describe_mismatch_causes()}"
            )

    def _compute_checksum(self) -> int:
        ale = getattr(self.unwrapped, "ale", None)
        return zlib.crc32(self.observation.tobytes() + (ale.getRAM().tobytes() if ale else b""))

    def _describe_mismatch_causes(self) -> str:
        if isinstance(self.env, ExternalEnv):
            return (
                f"{self.env.name} is not deterministic, keeps state across reset() that snapshot() "
                "does not save, or has changed since the checkpoint."
            )
        return "Built-in games are deterministic: compare the installed versions with run.json's."
