"""A study's own claims, resolved to the agents and games of its main grid."""

from collections.abc import Collection, Sequence
from typing import Any

from qladder.agents.config_types import parse_number
from qladder.agents.envs.games import expand_games
from qladder.agents.errors import UserError, make_unknown_name_error
from qladder.agents.presets import PRESETS, normalise_agent_name
from qladder.workflow.studies.study_file import ClaimEntry

RANDOM_AGENT = "random"


def resolve_claims(
    entries: Sequence[ClaimEntry], agents: Collection[str], games: Collection[str]
) -> list[dict[str, Any]]:
    """The `claims` of study.json. `agents` and `games` are spelled as in runs.csv."""
    claims: list[dict[str, Any]] = []
    for number, entry in enumerate(entries, 1):
        try:
            claim = _resolve_claim(entry, agents, games)
        except UserError as error:
            raise UserError(f"Claim {number}: {error}") from None
        if claim in claims:
            raise UserError(f"Claim {number} repeats claim {claims.index(claim) + 1}. Remove one.")
        claims.append(claim)
    return claims


def _resolve_claim(
    entry: ClaimEntry, agents: Collection[str], games: Collection[str]
) -> dict[str, Any]:
    if entry.better.lower() == RANDOM_AGENT or (
        entry.than.lower() == RANDOM_AGENT and RANDOM_AGENT in agents
    ):
        raise UserError(
            f"{RANDOM_AGENT!r} is reserved for `than`, where it means random play. "
            "Give an agent of that name another one."
        )
    better = _resolve_agent(entry.better, agents)
    is_against_random = entry.than.lower() == RANDOM_AGENT and entry.than not in agents
    than = RANDOM_AGENT if is_against_random else _resolve_agent(entry.than, agents)
    if better == than:
        raise UserError(f"`better` and `than` are both {better!r}.")
    claim_games = list(expand_games(entry.games)) if entry.games else None
    for game in claim_games or []:
        if game not in games:
            raise UserError(f"The game {game!r} is not among the study's `games`.")
    return {"better": better, "than": than, "games": claim_games, "statistic": entry.statistic}


def _resolve_agent(name: str, agents: Collection[str]) -> str:
    if name in agents:
        return name
    entry_name, point = _parse_agent_name(name)
    candidates = [agent for agent in agents if _parse_agent_name(agent)[0] == entry_name]
    for agent in candidates:
        if _parse_agent_name(agent)[1] == point:
            return agent
    if candidates and not point:
        return candidates[0].rpartition("[")[0]  # a whole sweep
    if entry_name in PRESETS and not candidates:
        raise UserError(f"The preset {entry_name!r} is not among the study's `agents`. Add it.")
    names = {agent.partition("[")[0] for agent in agents} | {RANDOM_AGENT}
    raise make_unknown_name_error("agent", name, candidates or names)


def _parse_agent_name(name: str) -> tuple[str, dict[str, Any]]:
    """`NAME[KEY=VALUE,...]` as a name and a point, which are equal for all spellings."""
    entry_name, _, point = name.strip().removesuffix("]").partition("[")
    pairs = [item.partition("=") for item in point.split(",") if item]
    return (
        normalise_agent_name(entry_name.strip()),
        {key.strip(): parse_number(value.strip().lower()) for key, _, value in pairs},
    )
