"""Where a config becomes components, each either built in or a user's `module:callable`."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from qladder.agents.backends.bfloat16 import find_parameter_copies
from qladder.agents.backends.device_client import DeviceClient, RemoteComponent
from qladder.agents.backends.device_tiles import DeviceTilePool
from qladder.agents.backends.fused_optimiser import FusedOptimiser, ParameterGroup
from qladder.agents.config import Config
from qladder.agents.config import Optimiser as OptimiserSettings
from qladder.agents.errors import UserError
from qladder.agents.exploration import explorers
from qladder.agents.exploration.arm_selectors import (
    ArmSelector,
    SlidingWindowUCB,
    UniformArmSelector,
)
from qladder.agents.exploration.arms import build_arm_table
from qladder.agents.exploration.intrinsic_reward import IntrinsicReward
from qladder.agents.losses.distributional import CategoricalLoss, QuantileLoss
from qladder.agents.losses.novelty import NoveltyLoss
from qladder.agents.losses.td import TDLoss
from qladder.agents.networks import heads
from qladder.agents.networks.container import Networks
from qladder.agents.networks.core import RecurrentCore
from qladder.agents.networks.layers import initialise_weights
from qladder.agents.networks.novelty import NoveltyNetworks
from qladder.agents.networks.q_network import QNetwork, QNetworks
from qladder.agents.networks.torsos import Torso, build_torso_layers
from qladder.agents.plugins import is_plugin
from qladder.agents.registry import load_component
from qladder.agents.replay.augmentation import augment_batch
from qladder.agents.replay.buffer import ReplayBuffer, TileUploader, get_window_capacity
from qladder.agents.replay.memory import estimate_segment_count
from qladder.agents.replay.protocol import Buffer
from qladder.agents.replay.rollout import RolloutBuffer
from qladder.agents.replay.samplers import SAMPLERS
from qladder.agents.replay.tiles import TileLayout
from qladder.agents.training import target_updates
from qladder.agents.training.acting_policy import ActingPolicy, run_policy
from qladder.agents.training.actor import Actor
from qladder.agents.training.agent import QLearningAgent
from qladder.agents.training.evaluator import Evaluator
from qladder.agents.training.hardware import Hardware
from qladder.agents.training.learner import Learner, Loss
from qladder.agents.training.noise import sample_seed
from qladder.agents.training.optimisers import SCHEDULES, Optimiser, TorchOptimiser
from qladder.agents.training.stopwatch import Stopwatch
from qladder.agents.training.streams import generator
from qladder.agents.types import STEP_DTYPE, Spaces


class DeviceComponents(NamedTuple):
    """All that touches a network. The host passes only CPU tensors and arrays to these."""

    learner: Learner
    policy: ActingPolicy
    intrinsic_reward: IntrinsicReward | None


def build_device_components(
    config: Config, spaces: Spaces, device: torch.device, dtype: torch.dtype, holds_tiles: bool
) -> DeviceComponents:
    learner = build_learner(config, spaces, device, dtype, holds_tiles)
    networks, betas = learner.networks, build_arm_table(config)[:, 0]
    return DeviceComponents(
        learner,
        ActingPolicy(networks, betas, config.network.mix == "h"),
        IntrinsicReward(config.novelty, networks.novelty, config.envs)
        if networks.novelty
        else None,
    )


def _build_remote_components(
    config: Config, spaces: Spaces, server: DeviceClient, dtype: torch.dtype, holds_tiles: bool
) -> DeviceComponents:
    server.request("build", config, spaces, dtype, holds_tiles)
    proxies: list[Any] = [RemoteComponent(server, name) for name in DeviceComponents._fields]
    learner, policy, intrinsic_reward = proxies
    return DeviceComponents(learner, policy, intrinsic_reward if config.novelty.enabled else None)


def build_q_learning_agent(
    config: Config, spaces: Spaces, hardware: Hardware, stopwatch: Stopwatch
) -> QLearningAgent:
    """The factory of every preset. A user's factory may call it, and wrap or modify the result."""
    is_remote = hardware.server is not None or hardware.device.type != "cpu"
    holds_tiles = is_remote and config.replay.buffer == "replay" and not config.factory
    learner, policy, intrinsic_reward = (
        _build_remote_components(config, spaces, hardware.server, hardware.dtype, holds_tiles)
        if hardware.server
        else build_device_components(config, spaces, hardware.device, hardware.dtype, holds_tiles)
    )
    actor = Actor(
        config,
        spaces,
        config.envs,
        policy,
        build_explorer(config, spaces.actions),
        build_arm_selector(config),
        intrinsic_reward,
        generator(config, "actor"),
    )

    def build_player(env_count: int, selector: ArmSelector, rng: np.random.Generator) -> Evaluator:
        epsilons = np.full(env_count, config.evaluation.epsilon)
        explorer = explorers.EpsilonGreedy(lambda frames: epsilons, spaces.actions)
        reward = intrinsic_reward.copy_for_evaluation(env_count) if intrinsic_reward else None
        return Evaluator(Actor(config, spaces, env_count, policy, explorer, selector, reward, rng))

    schedule = config.optimiser.schedule
    return QLearningAgent(
        config,
        stopwatch,
        actor,
        build_buffer(config, spaces, actor, learner.store_tiles if holds_tiles else None),
        learner,
        SCHEDULES.get(schedule) or load_component(config, "optimiser.schedule"),
        build_player,
        build_evaluation_bandit(config),
        generator(config, "noise") if config.may_draw_noise else None,
    )


def build_torso(config: Config, shape: tuple[int, ...], stack: int) -> Torso:
    name, network = config.network.torso, config.network
    if is_plugin(name):
        build_layers = load_component(config, "network.torso")
    else:
        build_layers = partial(build_torso_layers, name, network.hidden, network.layer_norm)
    return Torso(name, build_layers, shape, stack, network.motion_gain)


def build_head(config: Config, feature_count: int, action_count: int) -> nn.Module:
    network = config.network
    if is_plugin(network.head):
        return load_component(config, "network.head")(feature_count, action_count)
    layers = heads.LayerFactory(network.hidden, network.noisy_sigma, network.layer_norm)

    def build_streams(outputs_per_action: int) -> nn.Module:
        if network.head == "single":
            output_count = outputs_per_action * action_count
            return layers.build_mlp(feature_count, output_count, network.shared_bias)
        options = outputs_per_action, network.aggregation, network.head == "dueling_shared"
        return heads.DuelingHead(feature_count, layers, action_count, *options)

    match network.distribution:
        case "categorical":
            support = network.atoms, network.value_min, network.value_max
            return heads.CategoricalHead(build_streams, *support)
        case "quantile":
            return heads.QuantileHead(build_streams, network.quantiles)
        case "implicit_quantile":
            return heads.ImplicitQuantileHead(build_streams, feature_count, network.quantiles)
    return build_streams(1)


def build_q_network(config: Config, spaces: Spaces) -> QNetwork:
    settings, core = config.network, None
    torso = build_torso(config, spaces.shape, settings.stack)
    if settings.lstm:
        sizes = settings.hidden, settings.lstm, spaces.actions, config.arms.count
        core = RecurrentCore(torso.feature_count, *sizes)
    feature_count = settings.lstm or torso.feature_count
    head = build_head(config, feature_count, spaces.actions)
    network = QNetwork(torso, core, head, settings.torso_gradient_scale, is_plugin(settings.head))
    if network.is_custom_head:
        _check_custom_head(config, network, feature_count, spaces.actions)
    for module in (torso, core, None if network.is_custom_head else head):
        if module is not None:
            initialise_weights(module, settings.initialisation)
    return network


@torch.no_grad()
def _check_custom_head(
    config: Config, network: QNetwork, feature_count: int, action_count: int
) -> None:
    output, head = network.eval().apply_head(torch.zeros(2, feature_count)), config.network.head
    fields = {"categorical": ["logits", "atoms"], "quantile": ["quantiles", "fractions"]}
    for field in ["q_values", *fields.get(config.learner.loss, [])]:
        if getattr(output, field, None) is None:
            raise UserError(
                f"network.head={head} must output `{field}` for learner.loss={config.learner.loss}."
            )
    if output.q_values.shape != (2, action_count):
        raise UserError(
            f"network.head={head} must return Q-values of shape {(2, action_count)} for a batch "
            f"of 2, not {tuple(output.q_values.shape)}."
        )


def build_td_loss(config: Config) -> TDLoss:
    eta = config.replay.eta if config.replay.is_prioritised else None
    is_huber, mixes_rescaled_values = config.learner.loss == "huber", config.network.mix == "h"
    target = config.target
    if not (target.has_network or config.network.noisy_sigma or config.has_custom_components):
        target = target.model_copy(update={"double": False})  # it would repeat a forward pass
    return TDLoss(target, is_huber, config.on_sequences, mixes_rescaled_values, eta)


def build_loss(config: Config) -> Loss:
    match config.learner.loss:
        case "huber" | "squared":
            return build_td_loss(config)
        case "categorical":
            return CategoricalLoss(config.target)
        case "quantile":
            return QuantileLoss(config.target, config.network.distribution != "quantile")
    return load_component(config, "learner.loss")


def build_optimiser(config: Config, settings: OptimiserSettings, network: nn.Module) -> Optimiser:
    group = ParameterGroup(list(network.parameters()), find_parameter_copies(network))
    if not is_plugin(settings.rule):
        return FusedOptimiser(settings, group)
    defaults = {"eps": settings.epsilon, "weight_decay": settings.weight_decay}
    parameters, learning_rate = group.parameters, settings.learning_rate
    optimisers: list[torch.optim.Optimizer] = []
    if settings.rule == "torch.optim:Muon":  # defined for matrices only
        others = [parameter for parameter in parameters if parameter.dim() != 2]
        optimisers.append(torch.optim.AdamW(others, learning_rate, **defaults))  # type: ignore[arg-type]
        parameters = [parameter for parameter in parameters if parameter.dim() == 2]
    try:
        build = load_component(config, "optimiser.rule", **defaults)
        optimisers.append(build(parameters, learning_rate))
    except ValueError as error:
        raise UserError(f"optimiser.rule={settings.rule}: {error}") from error
    return TorchOptimiser(optimisers, group, settings.clip_norm)


def build_target_update(config: Config, networks: Networks) -> target_updates.TargetUpdate | None:
    target = config.target
    if not target.has_network:
        return None
    if target.update == "copy":
        frames_per_update = config.learner.every_steps * config.frames_per_step
        period_updates = max(1, round(target.period_frames / frames_per_update))
        return partial(target_updates.copy_periodically, period_updates=period_updates)
    if target.update == "polyak":
        return partial(target_updates.apply_polyak_average, rate=target.polyak_rate)
    custom_update = load_component(config, "target.update")

    def update_and_refresh(online: nn.Module, target: nn.Module, update_count: int) -> None:
        """An edit through `.data` cannot be detected."""
        custom_update(online, target, update_count)
        networks.trained_copies.refresh()
        networks.target_copies.refresh()

    return update_and_refresh


def build_learner(
    config: Config,
    spaces: Spaces,
    device: torch.device,
    dtype: torch.dtype,
    holds_tiles: bool = False,
) -> Learner:
    if config.replay.augmentation != "none" and len(spaces.shape) < 2:
        raise UserError(
            f"replay.augmentation needs images, not observations of shape {spaces.shape}."
        )
    members = [build_q_network(config, spaces) for _ in range(config.network.network_count)]
    novelty = None
    if config.novelty.enabled:
        build_encoder_torso = partial(build_torso, config, spaces.shape, 1)
        novelty = NoveltyNetworks(build_encoder_torso, config.novelty.embedding, spaces.actions)
    networks = Networks(QNetworks(members), novelty, config.target.has_network, device, dtype)
    optimisers = [build_optimiser(config, config.optimiser, member) for member in members]
    if novelty:
        rate = {"learning_rate": config.novelty.learning_rate}
        optimisers.append(
            build_optimiser(config, config.optimiser.model_copy(update=rate), novelty)
        )
    return Learner(
        networks,
        build_loss(config),
        optimisers,
        build_target_update(config, networks),
        config.learner.reduction,
        NoveltyLoss(config.novelty, novelty) if novelty else None,
        augment_batch if config.replay.augmentation == "drq" else None,
        DeviceTilePool(TileLayout.create(spaces), estimate_segment_count(config), device)
        if holds_tiles
        else None,
    )


def build_replay_buffer(
    config: Config,
    spaces: Spaces,
    rng: np.random.Generator,
    upload_tiles: TileUploader | None = None,
) -> ReplayBuffer:
    """The built-in replay buffer, which a user's buffer may wrap."""
    replay = config.replay
    build_sampler: Callable = SAMPLERS.get(replay.sampler) or load_component(
        config, "replay.sampler"
    )
    sampler = build_sampler(get_window_capacity(config), replay.alpha)
    initial = build_td_loss(config).compute_actor_priorities if replay.actor_priorities else None
    return ReplayBuffer(config, spaces, rng, sampler, initial, upload_tiles)


def build_buffer(
    config: Config, spaces: Spaces, actor: Actor, upload_tiles: TileUploader | None
) -> Buffer:
    rng = generator(config, "replay")
    if config.replay.buffer == "replay":
        return build_replay_buffer(config, spaces, rng, upload_tiles)
    if config.replay.buffer != "rollout":
        return load_component(config, "replay.buffer")(config, spaces, rng)

    def compute_q_values(stacks: np.ndarray) -> np.ndarray:
        arguments = np.zeros(len(stacks), STEP_DTYPE), actor.recurrent_states
        seed = sample_seed(actor.noise_rng)
        return run_policy(actor.policy, stacks, *arguments, seed).action_values

    return RolloutBuffer(config, spaces, rng, compute_q_values)


def build_explorer(config: Config, action_count: int) -> explorers.Explorer:
    epsilon, is_lazy = config.epsilon, not config.needs_actor_q_values
    if is_plugin(epsilon.rule):
        return load_component(config, "epsilon.rule")(config.envs, action_count)
    if epsilon.rule == "linear":
        decay = config.replay.start_frames, epsilon.decay_frames, epsilon.final
        get_epsilons = partial(explorers.compute_linear_epsilons, config.envs, *decay)
        return explorers.EpsilonGreedy(get_epsilons, action_count, is_lazy)
    epsilons = np.zeros(config.envs)
    if epsilon.rule == "ladder":
        ladder = epsilon.ladder_base, epsilon.ladder_exponent
        epsilons = explorers.compute_epsilon_ladder(config.envs, *ladder)
    return explorers.EpsilonGreedy(lambda frames: epsilons, action_count, is_lazy)


def build_arm_selector(config: Config) -> ArmSelector:
    arm_count, bandit = config.arms.count, config.bandit
    if config.arms.chooser == "bandit":
        options = bandit.window_episodes, bandit.epsilon, bandit.bonus
        return SlidingWindowUCB(config.envs, arm_count, *options)
    if config.arms.chooser == "uniform":
        return UniformArmSelector(np.arange(arm_count))
    return ArmSelector(np.arange(config.envs) % arm_count)


def build_evaluation_bandit(config: Config) -> SlidingWindowUCB | None:
    if config.arms.chooser != "bandit":
        return None
    bandit = config.bandit
    options = bandit.evaluator_window_episodes, bandit.evaluator_epsilon, bandit.bonus
    return SlidingWindowUCB(1, config.arms.count, *options)
