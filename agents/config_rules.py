"""Rules that span several settings: undefined combinations, and settings that nothing reads."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from qladder.agents.envs.games import is_external_game
from qladder.agents.plugins import is_plugin

if TYPE_CHECKING:
    from qladder.agents.config import Config

_SCREEN_TORSOS = ("nature", "nature_padded", "nips", "data_efficient")
_DISTRIBUTIONS_OF_LOSS = {
    "huber": ("none",),
    "squared": ("none",),
    "categorical": ("categorical",),
    "quantile": ("quantile", "implicit_quantile"),
}
_SEQUENCE_SETTINGS = "network.lstm, replay.trace_steps > 1 or target.returns=retrace"


def check_combinations(config: Config) -> None:
    """Raise `ValueError` for the first combination of settings that is not defined."""
    for find_conflicts in (_find_replay_conflicts, _find_network_conflicts, _find_loss_conflicts):
        for message, is_violated in find_conflicts(config).items():
            if is_violated:
                raise ValueError(message)


def _find_replay_conflicts(config: Config) -> dict[str, bool]:
    replay, learner, target = config.replay, config.learner, config.target
    is_rollout = replay.buffer == "rollout"
    return {
        "replay.stride_steps must not exceed replay.trace_steps": (
            replay.stride > replay.trace_steps
        ),
        f"replay.burn_in_steps must not exceed replay.stride_steps ({replay.stride})": (
            replay.burn_in_steps > replay.stride
        ),
        "replay.capacity_steps is too small to hold one batch (learner.batch)": (
            replay.capacity_steps // replay.stride < learner.batch
        ),
        "target.n_steps must not exceed replay.trace_steps": (
            config.on_sequences
            and target.returns == "n_step"
            and target.n_steps > replay.trace_steps
        ),
        "replay.actor_priorities needs network.lstm or a longer replay.trace_steps": (
            replay.actor_priorities and not config.on_sequences
        ),
        "replay.buffer=rollout and target.returns=q_lambda need each other": (
            is_rollout != (target.returns == "q_lambda")
        ),
        "replay.buffer=rollout cannot be combined with sequences, a replay.sampler, "
        "target.double, target.rescale or a target network (target.period_frames)": is_rollout
        and (
            config.on_sequences
            or replay.is_prioritised
            or target.double
            or target.rescale
            or target.has_network
        ),
        f"learner.every_steps={learner.every_steps} is the rollout's size, and must be a "
        f"multiple of envs={config.envs} and of learner.batch={learner.batch}": is_rollout
        and bool(learner.every_steps % config.envs or learner.every_steps % learner.batch),
    }


def _find_network_conflicts(config: Config) -> dict[str, bool]:
    network, arms = config.network, config.arms
    return {
        "replay.burn_in_steps, arms.count and novelty.enabled need network.lstm": (
            not network.lstm
            and (config.replay.burn_in_steps > 0 or arms.count > 1 or config.novelty.enabled)
        ),
        "arms.beta and network.separate need novelty.enabled": (
            (arms.beta > 0 or network.separate) and not config.novelty.enabled
        ),
        "some arms would have no actor: raise envs to arms.count, or set arms.chooser": (
            arms.chooser == "fixed" and config.envs < arms.count
        ),
        "evaluation.arm must be below arms.count": (config.evaluation.arm or 0) >= arms.count,
        f"{config.game} has no Atari screen: set network.torso to mlp": (
            not (config.is_atari or is_external_game(config.game))
            and network.torso in _SCREEN_TORSOS
        ),
        "network.value_min must be below network.value_max": network.value_min >= network.value_max,
        "network.distribution applies to built-in heads only, so it must be none": (
            is_plugin(network.head) and network.distribution != "none"
        ),
    }


def _find_loss_conflicts(config: Config) -> dict[str, bool]:
    loss, distribution, target = config.learner.loss, config.network.distribution, config.target
    valid_distributions = _DISTRIBUTIONS_OF_LOSS.get(loss, (distribution,))
    is_munchausen = target.munchausen_alpha > 0
    needs_transitions = loss in ("categorical", "quantile") or is_munchausen
    return {
        f"learner.loss={loss} needs network.distribution={' or '.join(valid_distributions)}, "
        f"not {distribution}": (
            distribution not in valid_distributions and not is_plugin(config.network.head)
        ),
        "distributional losses and target.munchausen_alpha are not defined with "
        f"target.rescale, target.returns=q_lambda, {_SEQUENCE_SETTINGS}": needs_transitions
        and (config.on_sequences or target.rescale or target.returns != "n_step"),
        "target.munchausen_alpha is not defined with target.double or learner.loss=categorical": (
            is_munchausen and (target.double or loss == "categorical")
        ),
        f"replay.augmentation is not defined with {_SEQUENCE_SETTINGS}": (
            config.replay.augmentation != "none" and config.on_sequences
        ),
    }


def describe_horizon_conflict(earlier: Config, config: Config) -> str | None:
    """Why the schedules of `config` would not repeat those of `earlier`, or None if they would."""
    horizon = earlier.schedule_frames
    if not config.scheduled_settings or config.schedule_frames == horizon:
        return None
    return (
        f"the horizon of {' and '.join(config.scheduled_settings)} would change from {horizon:,} "
        f"to {config.schedule_frames:,} frames. Set horizon_frames={horizon} to continue; a "
        "schedule keeps its final value after that frame."
    )


# For each group of keys: the condition under which a built-in component reads them.
_READ_CONDITIONS: list[tuple[str, str, Callable[[Config], object]]] = [
    (
        "horizon_frames",
        "an optimiser.schedule, or a replay.beta_final that differs from replay.beta_start",
        lambda config: config.scheduled_settings,
    ),
    (
        "network.aggregation",
        "a dueling network.head",
        lambda config: config.network.head in ("dueling", "dueling_shared"),
    ),
    (
        "network.shared_bias",
        "network.head=single, without noise",
        lambda config: config.network.head == "single" and not config.network.noisy_sigma,
    ),
    (
        "replay.capacity_steps",
        "a replay.buffer other than rollout",
        lambda config: config.replay.buffer != "rollout",
    ),
    (
        "network.noisy_sigma",
        "a built-in network.head",
        lambda config: not is_plugin(config.network.head),
    ),
    (
        "network.atoms network.value_min network.value_max",
        "network.distribution=categorical",
        lambda config: config.network.distribution == "categorical",
    ),
    (
        "network.quantiles",
        "network.distribution=quantile or implicit_quantile",
        lambda config: config.network.distribution.endswith("quantile"),
    ),
    ("network.mix", "network.separate", lambda config: config.network.separate),
    (
        "replay.alpha replay.beta_start replay.beta_final",
        "a replay.sampler other than uniform",
        lambda config: config.replay.is_prioritised,
    ),
    ("replay.eta", _SEQUENCE_SETTINGS, lambda config: config.on_sequences),
    (
        "learner.epochs target.q_lambda",
        "replay.buffer=rollout",
        lambda config: config.replay.buffer == "rollout",
    ),
    ("target.n_steps", "target.returns=n_step", lambda config: config.target.returns == "n_step"),
    (
        "target.retrace_lambda target.policy_epsilon",
        "target.returns=retrace",
        lambda config: config.target.returns == "retrace",
    ),
    ("target.period_frames", "target.update=copy", lambda config: config.target.update == "copy"),
    ("target.polyak_rate", "target.update=polyak", lambda config: config.target.update == "polyak"),
    (
        "target.munchausen_tau",
        "target.munchausen_alpha > 0",
        lambda config: config.target.munchausen_alpha,
    ),
    (
        "target.munchausen_alpha",
        "a built-in learner.loss",
        lambda config: not is_plugin(config.learner.loss),
    ),
    (
        "target.discount",
        "arms.discounts=constant",
        lambda config: config.arms.discounts == "constant",
    ),
    (
        "epsilon.final epsilon.decay_frames",
        "epsilon.rule=linear",
        lambda config: config.epsilon.rule == "linear",
    ),
    (
        "epsilon.ladder_base epsilon.ladder_exponent",
        "epsilon.rule=ladder",
        lambda config: config.epsilon.rule == "ladder",
    ),
    ("bandit.", "arms.chooser=bandit", lambda config: config.arms.chooser == "bandit"),
    (
        "novelty.embedding novelty.memory_steps novelty.neighbours novelty.kernel_epsilon "
        "novelty.cluster_distance novelty.max_multiplier novelty.train_steps "
        "novelty.learning_rate novelty.weight_decay",
        "novelty.enabled",
        lambda config: config.novelty.enabled,
    ),
]


def find_unmet_condition(config: Config, key: str) -> str | None:
    """The condition that `config` lacks for a component to read `key`, or None if one reads it."""
    for keys, condition, is_met in _READ_CONDITIONS:
        if key.startswith(tuple(keys.split())) and not (config.factory or is_met(config)):
            return condition
    return None
