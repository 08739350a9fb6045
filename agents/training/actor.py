"""The host side of acting in a batch of environments, for training and for evaluation."""

import numpy as np
from numba import njit

from qladder.agents.config import Config
from qladder.agents.exploration.arm_selectors import ArmSelector
from qladder.agents.exploration.explorers import Explorer
from qladder.agents.exploration.intrinsic_reward import IntrinsicReward
from qladder.agents.replay.frames import append_to_stacks
from qladder.agents.state import Stateful
from qladder.agents.training.acting_policy import ActingPolicy, PolicyOutput, run_policy
from qladder.agents.training.episodes import EpisodeReturns
from qladder.agents.training.noise import sample_seed
from qladder.agents.types import STEP_DTYPE, ActorStep, Spaces, Step


@njit(cache=True)
def _advance_episode_steps(records: np.ndarray) -> bool:
    """Returns whether any episode has ended."""
    has_ended = False
    for record in records:
        record.episode_step += 1
        has_ended |= record.ended
    return has_ended


@njit(cache=True)
def _complete_records(
    records: np.ndarray,
    rewards: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    life_lost: np.ndarray,
    clip_rewards: bool,
    life_loss_terminal: bool,
) -> np.ndarray:
    """Write each environment's outcome, and return a copy of `records`."""
    for env, record in enumerate(records):
        record.rewards[0] = min(max(rewards[env], -1), 1) if clip_rewards else rewards[env]
        record.nonterminal = not (terminated[env] or (life_lost[env] and life_loss_terminal))
        record.ended = terminated[env] or truncated[env]
    return records.copy()


class Actor(Stateful):
    """Holds each episode's context: its frame stack, last step and recurrent state."""

    saved: tuple[str, ...] = (
        *("frame_stacks", "records", "recurrent_states", "episode_returns"),
        *("rng", "noise_rng", "arm_selector", "intrinsic_reward"),
    )

    def __init__(
        self,
        config: Config,
        spaces: Spaces,
        env_count: int,
        policy: ActingPolicy,
        explorer: Explorer,
        arm_selector: ArmSelector,
        intrinsic_reward: IntrinsicReward | None,
        rng: np.random.Generator,
    ) -> None:
        self.config, self.policy, self.explorer = config, policy, explorer
        self.arm_selector, self.intrinsic_reward, self.rng = arm_selector, intrinsic_reward, rng
        self.noise_rng = rng.spawn(1)[0] if config.may_draw_noise else None
        if hasattr(explorer, "state_dict"):
            self.saved = (*self.saved, "explorer")
        self.always_computes_q_values = config.needs_actor_q_values
        self.action_count = spaces.actions
        self.frame_stacks = np.zeros((env_count, *spaces.shape, config.network.stack), spaces.dtype)
        self.records = np.zeros(env_count, STEP_DTYPE)  # the latest step
        self.records["ended"] = True
        self.recurrent_states = np.zeros((env_count, *config.network.state_shape), np.float32)
        self.episode_returns = EpisodeReturns(env_count)
        q_values = np.zeros((env_count, config.network.network_count, spaces.actions), np.float32)
        self.output = PolicyOutput(q_values, q_values[:, 0], self.recurrent_states)
        self.previous_states, self.is_output_current = self.recurrent_states, False

    def select_actions(self, observations: np.ndarray, frames: int) -> np.ndarray:
        records = self.records
        self.observations = observations
        self.frame_stacks = append_to_stacks(self.frame_stacks, observations)
        if _advance_episode_steps(records):
            self._reset_episode_state(np.flatnonzero(records["ended"]), observations)
        self.is_output_current = False
        if self.always_computes_q_values:
            self._get_action_values()
        actions, probabilities = self.explorer.select_actions(
            self._get_action_values, frames, self.rng
        )
        records["action"], records["behavior_probability"] = actions, probabilities
        return actions

    def record_step(self, step: Step) -> ActorStep:
        """Complete the records, with the rewards and terminations that the learner is to see."""
        records, target = self.records, self.config.target
        if self.intrinsic_reward:
            outputs = self.intrinsic_reward.launch(step.observations).fetch()
            records["rewards"][:, 1] = outputs["rewards"]
        completed = _complete_records(
            records, *step[1:], target.clip_rewards, target.life_loss_terminal
        )
        return ActorStep(
            self.observations,
            self.frame_stacks,
            completed,
            step.observations,
            self.previous_states,
            self.output.q_values,
        )

    def record_returns(self, step: Step) -> None:
        """Report each episode that `step` ends to the arm selector, if that is a bandit."""
        if self.config.arms.chooser != "bandit":
            return
        for env, episode_return in self.episode_returns.add_step(step).items():
            self.arm_selector.record_return(env, int(self.records["arm"][env]), episode_return)

    def _reset_episode_state(self, envs: np.ndarray, observations: np.ndarray) -> None:
        self.frame_stacks[envs, ..., :-1] = self.records[envs] = self.recurrent_states[envs] = 0
        self.records["action"][envs] = -1
        arms = [self.arm_selector.select_arm(env, self.rng) for env in envs.tolist()]
        self.records["arm"][envs] = arms
        if self.intrinsic_reward:
            self.intrinsic_reward.start_episodes(envs, observations[envs])

    def _get_action_values(self) -> np.ndarray:
        """Runs the network at most once a step."""
        if not self.is_output_current:
            self.previous_states, self.is_output_current = self.recurrent_states, True
            self.output = run_policy(
                self.policy,
                self.frame_stacks,
                self.records,
                self.previous_states,
                sample_seed(self.noise_rng),
            )
            self.recurrent_states = self.output.recurrent_states
        return self.output.action_values
