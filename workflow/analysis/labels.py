"""Display labels of agents and settings. CSV files keep the raw names."""

import re
from collections import Counter
from collections.abc import Iterable

import pandas as pd

from qladder.workflow.analysis.text import format_number

PRESET_LABELS = {
    "dqn-2013": "DQN (2013)",
    "dqn": "DQN",
    "dqn-adam": "DQN (Adam)",
    "dqn-fast": "DQN (fast)",
    "double": "Double DQN",
    "double-tuned": "Double DQN (tuned)",
    "per": "PER",
    "per-rank": "PER (rank)",
    "dueling": "Dueling",
    "dueling-per": "Dueling + PER",
    "c51": "C51",
    "qr-dqn": "QR-DQN",
    "iqn": "IQN",
    "noisy": "Noisy DQN",
    "rainbow": "Rainbow",
    "m-dqn": "M-DQN",
    "pqn": "PQN",
    "der": "DER",
    "drq-eps": "DrQ(ε)",
    "r2d2": "R2D2",
    "r2d2-retrace": "R2D2 (Retrace)",
    "r2d2-bandit": "R2D2 (bandit)",
    "ngu": "NGU",
    "ngu-burn-in": "NGU (burn-in)",
    "ngu-separate": "NGU (separate)",
    "ngu-bandit": "NGU (bandit)",
    "ngu-separate-bandit": "NGU (separate, bandit)",
    "agent57": "Agent57",
    "agent57-burn-in": "Agent57 (burn-in)",
}
# Any other setting is shown by its dotted key.
_SETTING_LABELS = {
    "epsilon.final": "ε",
    "target.discount": "γ",  # noqa: RUF001
    "target.n_steps": "n",
    "target.polyak_rate": "τ",
    "target.retrace_lambda": "λ",
    "target.period_frames": "target period",
    "optimiser.learning_rate": "lr",
    "learner.batch": "batch",
    "network.hidden": "hidden",
    "replay.alpha": "α",  # noqa: RUF001
    "replay.capacity_steps": "capacity",
    "replay.trace_steps": "window",
    "arms.beta": "β",
}
_SWEPT_NAME = re.compile(r"(.+?)\[([\w.]+=.*)\]")
_ASSIGNMENT_SEPARATOR = re.compile(r",(?=[\w.]+=)")
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[+-]?\d+)?")
_MIN_DECIMAL_MAGNITUDE = 1e-3


def format_setting_name(key: str) -> str:
    return _SETTING_LABELS.get(key, key)


def format_setting_value(value: object) -> str:
    """A number with at most four significant digits (40k, 0.1, 6.25e-5). Other text is kept."""
    if not _NUMBER.fullmatch(text := str(value)):
        return text
    if 0 < abs(number := float(text)) < _MIN_DECIMAL_MAGNITUDE:
        mantissa, exponent = f"{number:.3e}".split("e")
        return f"{float(mantissa):g}e{int(exponent)}"
    return format_number(number)


def _format_label(name: str, is_preset: bool = True) -> str:
    match = _SWEPT_NAME.fullmatch(name)
    entry = match[1] if match else name
    label = PRESET_LABELS.get(entry, entry) if is_preset else entry
    if not match:
        return label
    assignments = (text.split("=", 1) for text in _ASSIGNMENT_SEPARATOR.split(match[2]))
    settings = (f"{format_setting_name(key)}={format_setting_value(v)}" for key, v in assignments)
    return f"{label} {', '.join(settings)}"


def resolve_collisions(labels: dict[str, str]) -> dict[str, str]:
    """`labels` by name, with each label that is not unique replaced by its name."""
    counts = Counter(labels.values())
    resolved = {name: label if counts[label] == 1 else name for name, label in labels.items()}
    return resolved if resolved == labels else resolve_collisions(resolved)


def format_agent_name(name: str, other_names: Iterable[str] = ()) -> str:
    """`dqn[epsilon.final=0.1]` -> `DQN ε=0.1`. `name` itself if one of `other_names` collides."""
    return resolve_collisions({agent: _format_label(agent) for agent in (name, *other_names)})[name]


def build_agent_labels(runs: pd.DataFrame) -> dict[str, str]:
    """A unique label for each agent in `runs`, the rows of runs.csv.

    An entry that has a preset's name but extends another preset keeps its name as typed.
    """
    pairs = runs[["agent", "preset"]].drop_duplicates().to_numpy()
    return resolve_collisions(
        {name: _format_label(name, name.partition("[")[0] == preset) for name, preset in pairs}
    )
