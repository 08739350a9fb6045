"""Every setting of a run. Presets give the values; a default here disables its feature."""

import hashlib
import json
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from qladder.agents.config_rules import check_combinations
from qladder.agents.config_types import (
    EnvOption,
    FiniteFloat,
    Fraction,
    NonNegativeFloat,
    NonNegativeInt,
    Option,
    PositiveFloat,
    PositiveInt,
    Section,
    Size,
    accept_components,
)
from qladder.agents.envs.games import get_canonical_game, get_game_plugin, is_atari_game
from qladder.agents.plugins import is_user_code
from qladder.agents.registry import get_component_names

# Increment when a change alters what a run computes, beyond rounding. Every run hash then changes.
ALGORITHM_VERSION = 1

LONG_RUN_FRAMES = 10_000_000
CONVOLUTIONAL_TORSOS = ("nature", "nature_padded", "nips", "data_efficient", "compact", "grid")


class Atari(Section):
    action_repeat: Size
    space_invaders_repeat: Size | None = None
    pixels: Literal["resize", "crop"] = "resize"
    full_actions: bool = False
    mode: NonNegativeInt | None = None
    difficulty: NonNegativeInt | None = None
    max_frames: PositiveInt


class Network(Section):
    stack: Annotated[PositiveInt, Field(le=32)]
    torso: Annotated[str, accept_components(*CONVOLUTIONAL_TORSOS, "mlp")]
    hidden: Size
    initialisation: Literal["fan_in", "he", "he_normal", "xavier"] = "fan_in"
    layer_norm: bool = False
    motion_gain: NonNegativeFloat = 0.0
    lstm: Annotated[NonNegativeInt, Field(le=16384)] = 0
    head: Annotated[str, accept_components("single", "dueling", "dueling_shared")] = "single"
    aggregation: Literal["mean", "max"] = "mean"
    torso_gradient_scale: PositiveFloat = 1.0
    shared_bias: bool = False
    noisy_sigma: NonNegativeFloat = 0.0
    distribution: Literal["none", "categorical", "quantile", "implicit_quantile"] = "none"
    atoms: Annotated[PositiveInt, Field(ge=2, le=1024)] = 51
    value_min: FiniteFloat = -10.0
    value_max: FiniteFloat = 10.0
    quantiles: Annotated[PositiveInt, Field(le=1024)] = 200
    separate: bool = False
    mix: Literal["identity", "h"] = "identity"

    @property
    def network_count(self) -> int:
        return 1 + self.separate

    @property
    def state_shape(self) -> tuple[int, int]:
        """The recurrent state of one environment: (h, c) of each network, concatenated."""
        return self.network_count, 2 * self.lstm


class Replay(Section):
    capacity_steps: PositiveInt
    start_frames: NonNegativeInt
    trace_steps: Size = 1
    stride_steps: Size | None = None
    burn_in_steps: NonNegativeInt = 0
    buffer: Annotated[str, accept_components("replay", "rollout")] = "replay"
    augmentation: Literal["none", "drq"] = "none"
    sampler: Annotated[str, accept_components("uniform", "proportional", "rank")] = "uniform"
    alpha: NonNegativeFloat = 0.0
    beta_start: Fraction = 0.0
    beta_final: Fraction = 0.0
    eta: Fraction = 0.9
    actor_priorities: bool = False

    @property
    def is_prioritised(self) -> bool:
        return self.sampler != "uniform"

    @property
    def stride(self) -> int:
        """Steps between the starts of consecutive windows. The default is half the trace."""
        return self.stride_steps or max(1, self.trace_steps // 2)


class Target(Section):
    period_frames: NonNegativeInt
    discount: Fraction
    update: Annotated[str, accept_components("copy", "polyak")] = "copy"
    polyak_rate: Annotated[Fraction, Field(gt=0)] = 0.005
    returns: Literal["n_step", "retrace", "q_lambda"] = "n_step"
    n_steps: Size = 1
    double: bool = False
    rescale: bool = False
    clip_rewards: bool = False
    life_loss_terminal: bool = False
    retrace_lambda: Fraction = 0.95
    policy_epsilon: Fraction = 0.01
    q_lambda: Fraction = 0.65
    munchausen_alpha: Fraction = 0.0
    munchausen_tau: PositiveFloat = 0.03

    @property
    def has_network(self) -> bool:
        return self.update != "copy" or self.period_frames > 0


class Learner(Section):
    batch: Size
    every_steps: PositiveInt
    epochs: Size = 1
    loss: Annotated[str, accept_components("huber", "squared", "categorical", "quantile")]
    reduction: Literal["sum", "mean"]


class Optimiser(Section):
    rule: Annotated[str, accept_components("rmsprop", "adam")]
    learning_rate: PositiveFloat
    epsilon: PositiveFloat
    clip_norm: NonNegativeFloat = 0.0
    weight_decay: NonNegativeFloat = 0.0
    schedule: Annotated[str, accept_components("constant", "linear", "cosine")] = "constant"


class Epsilon(Section):
    rule: Annotated[str, accept_components("linear", "ladder", "greedy")] = "linear"
    final: Fraction = 0.01
    decay_frames: NonNegativeInt = 0
    ladder_base: Fraction = 0.4
    ladder_exponent: NonNegativeFloat = 7.0


class Arms(Section):
    count: Size = 1
    beta: NonNegativeFloat = 0.0
    discounts: Literal["constant", "ngu", "agent57"] = "constant"
    horizon_scale: Annotated[NonNegativeFloat, Field(ge=0.01)] = 1.0
    chooser: Literal["fixed", "uniform", "bandit"] = "fixed"


class Bandit(Section):
    bonus: NonNegativeFloat = 1.0
    window_episodes: Annotated[PositiveInt, Field(le=10**6)] = 160
    epsilon: Fraction = 0.5
    evaluator_window_episodes: Annotated[PositiveInt, Field(le=10**6)] = 3600
    evaluator_epsilon: Fraction = 0.01


class Novelty(Section):
    enabled: bool = False
    embedding: Size = 32
    memory_steps: Annotated[PositiveInt, Field(le=10**6)] = 30_000
    neighbours: Size = 10
    kernel_epsilon: PositiveFloat = 1e-4
    cluster_distance: NonNegativeFloat = 0.008
    max_multiplier: Annotated[NonNegativeFloat, Field(ge=1)] = 5.0
    train_steps: Size = 5
    learning_rate: PositiveFloat = 5e-4
    weight_decay: NonNegativeFloat = 1e-5


class Evaluation(Section):
    every_frames: PositiveInt
    episodes: Size = 30
    max_frames: PositiveInt = 108_000
    envs: Size = 10
    epsilon: Fraction
    arm: NonNegativeInt | None = None
    end_arms: bool = False


class Config(Section):
    game: str
    seed: NonNegativeInt
    frames: PositiveInt
    horizon_frames: PositiveInt | None = None
    envs: Size
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    protocol: Literal["noop30", "sticky"] = "noop30"
    atari: Atari
    network: Network
    replay: Replay
    target: Target
    learner: Learner
    optimiser: Optimiser
    epsilon: Epsilon = Epsilon()
    arms: Arms = Arms()
    bandit: Bandit = Bandit()
    novelty: Novelty = Novelty()
    evaluation: Evaluation
    factory: Annotated[str, accept_components()] | None = None
    options: dict[str, Option] = Field(default={})
    env_options: dict[str, EnvOption] = Field(default={})
    # Computed from source code, so that an edit changes the run hash.
    plugin_digest: str | None = None
    source_digest: str | None = None  # None while qladder's own code is unedited

    _normalise_game = field_validator("game")(get_canonical_game)

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        check_combinations(self)
        return self

    @property
    def is_atari(self) -> bool:
        return is_atari_game(self.game)

    @property
    def is_long_run(self) -> bool:
        """Whether the run is too long to train on a CPU by accident."""
        return self.is_atari and self.frames >= LONG_RUN_FRAMES

    @property
    def schedule_frames(self) -> int:
        """The frame at which schedules reach their final values, which they then keep."""
        return self.horizon_frames or self.frames

    @property
    def scheduled_settings(self) -> list[str]:
        """The settings whose effect depends on `schedule_frames`, or may: user code can read it."""
        replay = self.replay
        is_scheduled = {
            "replay.beta_final": replay.is_prioritised and replay.beta_start != replay.beta_final,
            "optimiser.schedule": self.optimiser.schedule != "constant",
            "replay.buffer": is_user_code(replay.buffer),
            "factory": is_user_code(self.factory or ""),
        }
        return [key for key in is_scheduled if is_scheduled[key]]

    @property
    def has_custom_components(self) -> bool:
        return any(map(is_user_code, get_component_names(self).values()))

    @property
    def plugins(self) -> list[str]:
        """The user code that the run imports."""
        names = filter(is_user_code, [self.factory or "", *get_component_names(self).values()])
        return [*names, *filter(None, [get_game_plugin(self.game)])]

    @property
    def frames_per_step(self) -> int:
        if self.game == "space_invaders" and self.atari.space_invaders_repeat:
            return self.atari.space_invaders_repeat
        return self.atari.action_repeat if self.is_atari else 1

    @property
    def on_sequences(self) -> bool:
        """True if every step of a sampled window is trained, false if only its first step is."""
        is_retrace = self.target.returns == "retrace"
        return bool(self.network.lstm) or self.replay.trace_steps > 1 or is_retrace

    @property
    def needs_actor_q_values(self) -> bool:
        """Whether the network must run even in a step in which every environment explores."""
        return self.on_sequences or self.replay.buffer != "replay"

    @property
    def may_draw_noise(self) -> bool:
        """Whether a component may draw from torch's global generator."""
        return (
            self.network.noisy_sigma > 0
            or self.network.distribution == "implicit_quantile"
            or self.replay.augmentation != "none"
            or self.has_custom_components
        )

    @property
    def window_steps(self) -> int:
        """Transitions in a sampled window, excluding the burn-in."""
        return self.replay.trace_steps if self.on_sequences else self.target.n_steps

    @property
    def replay_steps(self) -> int:
        """The most steps that the replay buffer will hold within the run's budget."""
        budget_steps = self.frames // self.frames_per_step + self.envs
        return min(self.replay.capacity_steps, budget_steps)

    @property
    def run_hash(self) -> str:
        """Excludes default values, so that adding a setting changes no stored run's hash."""
        return compute_digest([ALGORITHM_VERSION, self.model_dump(exclude_defaults=True)])

    @property
    def continuation_hash(self) -> str:
        """Equal for configs that differ only in `frames` and `horizon_frames`."""
        return self.model_copy(update={"frames": 0, "horizon_frames": None}).run_hash

    def extends_budget_of(self, earlier: "Config") -> bool:
        return self.frames > earlier.frames and self.continuation_hash == earlier.continuation_hash


def compute_digest(value: object) -> str:
    """A short, stable hash of JSON-serialisable data."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
