"""A study's `rescore` entries: other scoring settings for the final weights of its main runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from qladder.agents import presets
from qladder.agents.config import compute_digest
from qladder.agents.errors import UserError
from qladder.agents.presets import Settings
from qladder.workflow.experiment import ORIGINAL_SCORING, SCORING_COLUMNS
from qladder.workflow.studies.search import is_swept
from qladder.workflow.studies.spec import RunSpec
from qladder.workflow.studies.study_file import RescoreEntry

VERSION = 1  # part of each recipe's hash: increment it when the scores change


@dataclass(frozen=True)
class Rescoring:
    name: str
    settings: Settings

    @cached_property
    def recipe_id(self) -> str:
        return f"rescore-{compute_digest([VERSION, self.settings])}"


def resolve_rescorings(entries: Sequence[RescoreEntry]) -> list[Rescoring]:
    rescorings: list[Rescoring] = []
    for entry in entries:
        settings = _validate_settings(entry)
        default_name = ",".join(f"{key.rpartition('.')[2]}={settings[key]}" for key in settings)
        rescoring = Rescoring(entry.name or default_name, settings)
        if rescoring.name == ORIGINAL_SCORING:
            raise UserError(f"rescore: the name {ORIGINAL_SCORING!r} is reserved. Choose another.")
        if any(other.name == rescoring.name or other.settings == settings for other in rescorings):
            raise UserError(f"rescore: {rescoring.name!r} repeats an entry's name or settings.")
        rescorings.append(rescoring)
    return rescorings


def _validate_settings(entry: RescoreEntry) -> Settings:
    """The entry's settings, converted to their types so that a spelling changes no hash."""
    if entry.seeds or not entry.settings or entry.settings.keys() - SCORING_COLUMNS.keys():
        raise UserError(
            f"An entry of rescore sets one or more of {', '.join(SCORING_COLUMNS)}, "
            "and no other key but name."
        )
    for key, value in entry.settings.items():
        if is_swept(value):
            raise UserError(f"rescore: {key} takes one value. For several, list several entries.")
    try:
        config = presets.resolve_config("dqn", entry.settings | {"game": "pong", "seed": 0})
    except UserError as error:
        raise UserError(f"rescore: {error}") from None
    return {key: RunSpec("", "dqn", config).get_setting(key) for key in entry.settings}
