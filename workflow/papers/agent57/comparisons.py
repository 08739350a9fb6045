"""The paper's ablations: the settings in which each one's two sides differ."""

from qladder.agents.config import Config
from qladder.agents.config_types import parse_number
from qladder.agents.errors import UserError
from qladder.agents.presets import Settings
from qladder.workflow.experiment import Comparison

_WINDOW = "replay.trace_steps"
_BANDIT = ("arms.chooser", "arms.discounts")

# Appendix G keeps the replay start at 6,250 sequences, and changes the exponent of actor epsilon.
AGENT57_OVER_NGU = Comparison(
    "agent57",
    "ngu",
    ("network.separate", *_BANDIT, _WINDOW, "replay.start_frames", "epsilon.ladder_exponent"),
)
SEPARATE_OVER_NGU = Comparison("ngu-separate", "ngu", ("network.separate",))
BANDIT_COMPARISONS = (
    Comparison("r2d2-bandit", "r2d2-retrace", ("arms.count", *_BANDIT)),
    Comparison("ngu-separate-bandit", "ngu-separate", _BANDIT),
)
LARGE_OVER_SMALL_BETA = Comparison("ngu", "ngu", ("arms.beta",))


def make_window_comparison(preset: str) -> Comparison:
    return Comparison(preset, preset, (_WINDOW,))


def scale_with_window(config: Config, main_settings: Settings) -> Settings:
    """Hold the replay ratio, and the target period in updates, at those of the main grid's window.

    A batch of longer windows replays more steps, so updates are proportionally less frequent.
    """
    interval = config.learner.every_steps
    main_window = parse_number(main_settings[_WINDOW])
    if not isinstance(main_window, int) or main_window < 1:
        raise UserError(f"Bad value {main_window!r} for {_WINDOW}: should be a positive integer.")
    scaled_interval = max(1, round(interval * config.replay.trace_steps / main_window))
    return {
        "learner.every_steps": scaled_interval,
        "target.period_frames": round(config.target.period_frames * scaled_interval / interval),
    }
