"""An Atari game as a gymnasium environment: raw rewards, full episodes, 84x84 grayscale."""

from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from ale_py import ALEInterface, ALEState, LoggerMode, roms

from qladder.agents.envs.pixels import FRAME_SIZE, Palette, preprocess
from qladder.agents.errors import UserError

MAX_NOOPS = 30
STICKY_PROBABILITIES = {"noop30": 0.0, "sticky": 0.25}
NOOP = 0


def get_rom_path(game: str) -> Path:
    path = roms.get_rom_path(game)
    assert path, f"ale-py ships no ROM for {game}"
    return path


def _check_available(game: str, setting: str, value: int, available: list[int]) -> None:
    if value not in available:
        choices = ", ".join(map(str, available))
        raise UserError(f"atari.{setting}={value} is not valid for {game}. Choose from {choices}.")


class AtariEnv(gym.Env[np.ndarray, Any]):
    """Under `noop30` an episode starts with 1 to 30 no-op frames. Under `sticky` it has none,
    and each frame repeats the previous action with probability 0.25 (Machado et al., 2018).

    A lost life does not end the episode; it is reported as `info["life_lost"]`.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012

    def __init__(
        self,
        game: str,
        protocol: str = "noop30",
        action_repeat: int = 4,
        max_frames: int = 108_000,
        full_actions: bool = False,
        pixels: str = "resize",
        render_mode: str | None = None,
        mode: int | None = None,
        difficulty: int | None = None,
    ) -> None:
        ALEInterface.setLoggerMode(LoggerMode.Error)
        self.ale = ALEInterface()
        # ALE's snapshots omit the previous action, so sticky actions are implemented here.
        self.ale.setFloat("repeat_action_probability", 0.0)
        self.ale.setInt("random_seed", 0)
        self.ale.loadROM(str(get_rom_path(game)))
        if mode is not None:
            _check_available(game, "mode", mode, self.ale.getAvailableModes())
            self.ale.setMode(mode)
        if difficulty is not None:
            _check_available(game, "difficulty", difficulty, self.ale.getAvailableDifficulties())
            self.ale.setDifficulty(difficulty)
        self.initial_state = self.snapshot()
        action_set = (
            self.ale.getLegalActionSet() if full_actions else self.ale.getMinimalActionSet()
        )
        self.actions = [action.value for action in action_set]
        self.action_space = gym.spaces.Discrete(len(action_set))
        self.observation_space = gym.spaces.Box(0, 255, (FRAME_SIZE, FRAME_SIZE), np.uint8)
        self.sticky_probability, self.action_repeat = STICKY_PROBABILITIES[protocol], action_repeat
        self.max_frames, self.pixels, self.render_mode = max_frames, pixels, render_mode
        self.screens = np.zeros((2, *self.ale.getScreenDims()), np.uint8)  # palette indices
        self.palette = Palette()

    def snapshot(self) -> bytes:
        """The console's state. Restoring it is exact only if a reset follows."""
        return self.ale.cloneState(include_rng=True).serialize()

    def restore(self, snapshot: bytes) -> None:
        self.ale.restoreState(ALEState(snapshot))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:  # the console's RAM persists across resets
            self.restore(self.initial_state)
        self.ale.reset_game()
        self.frames, self.previous_action = 0, NOOP
        noop_count = (
            0 if self.sticky_probability else int(self.np_random.integers(1, MAX_NOOPS + 1))
        )
        # Skiing gives rewards during the no-ops; they are added to the first step's.
        self.pending_reward = self._emulate_frames(NOOP, noop_count)
        self.lives = self.ale.lives()
        return preprocess(self.screens, self.palette, self.pixels), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not 0 <= action < len(self.actions):
            raise ValueError(f"Action {action} is out of range for {len(self.actions)} actions.")
        reward = self._emulate_frames(self.actions[action], self.action_repeat)
        reward, self.pending_reward = reward + self.pending_reward, 0
        self.frames += self.action_repeat
        terminated = self.ale.game_over(with_truncation=False)
        truncated = not terminated and self.frames >= self.max_frames
        previous_lives, self.lives = self.lives, self.ale.lives()
        info = {"life_lost": self.lives < previous_lives}
        observation = preprocess(self.screens, self.palette, self.pixels)
        return observation, float(reward), terminated, truncated, info

    def render(self) -> Any:
        return self.palette.colors[self.screens].max(axis=0)

    def _emulate_frames(self, action: int, frame_count: int) -> int:
        """Returns the total reward, and stores the last two screens. ALE halts at a game over."""
        reward = 0
        for frame in range(frame_count):
            if frame == frame_count - 1:
                self._capture_screen(self.screens[0])
            if not self.sticky_probability or self.np_random.random() >= self.sticky_probability:
                self.previous_action = action
            reward += self.ale.act(self.previous_action)
        self._capture_screen(self.screens[1])
        if frame_count == 0:
            self.screens[0] = self.screens[1]
        return reward

    def _capture_screen(self, screen: np.ndarray) -> None:
        self.ale.getScreen(screen)  # much faster than getScreenRGB
        if self.palette.has_unknown_index(screen):
            self.palette.add_colors(screen, self.ale.getScreenRGB())
