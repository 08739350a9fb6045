"""Games, protocols and agents, from the names that other tools give them."""

import re
import unicodedata
from collections import Counter
from functools import cache
from itertools import combinations
from pathlib import Path

import pandas as pd

from qladder.agents.envs.games import get_canonical_game, is_atari_game
from qladder.agents.errors import UserError
from qladder.workflow.readers.source import Source

_PROTOCOLS = {"-v4": "noop30", "-v0": "sticky", "-v5": "sticky"}
_MAX_GAME_WORD_COUNT = 3


@cache
def get_game_id(name: str) -> str:
    """An unknown game keeps its name, and has raw scores only."""
    text = unicodedata.normalize("NFKC", name)
    try:
        return get_canonical_game(re.sub(r"(?i)^atari(100k)?_", "", text))
    except UserError:
        return name


def get_protocol(environment: str) -> str | None:
    """The protocol that the version of a gym id implies."""
    return _PROTOCOLS.get(environment[-3:])


def get_stem(path: Path) -> str:
    return re.sub(r"(?i)(\.[a-z]+)?(\.gz)?$", "", path.name, count=1)


def split_filename(path: Path) -> tuple[str | None, str]:
    """The Atari game that a file is named after, and the words that follow it."""
    words = re.findall(r"[^\W_]+", re.sub("NoFrameskip|Deterministic", "", get_stem(path)))
    spans = [
        (start, end)
        for start, end in combinations(range(len(words) + 1), 2)
        if end - start <= _MAX_GAME_WORD_COUNT
        and is_atari_game(get_game_id(" ".join(words[start:end])))
    ]
    if not spans:
        return None, ""
    start, end = max(spans, key=lambda span: span[1] - span[0])  # ms_pacman, not pacman
    if any(other_start < start or other_end > end for other_start, other_end in spans):
        return None, ""
    return get_game_id(" ".join(words[start:end])), " ".join(words[end:])


def normalise_games(source: Source) -> pd.Series:
    """The id of each row's game. Two versions of one game are refused."""
    games, first_spellings = source.rows["game"], dict[str, str]()
    for name in filter(get_protocol, games.unique()):
        first = first_spellings.setdefault(get_game_id(name), name)
        if get_protocol(first) != get_protocol(name):
            raise UserError(
                f"{source.name}: {first} and {name} have different protocols, and cannot be "
                "pooled. Compare them separately."
            )
    return games.map({name: get_game_id(name) for name in games.unique()})


def normalise_agents(source: Source) -> pd.Series:
    """Within a file, `DQN` and `dqn` are one agent, unless both give the same evaluation.

    The most frequent spelling is kept.
    """
    rows, first_spellings = source.rows, dict[str, str]()
    canonical_names = {
        name: first_spellings.setdefault(
            unicodedata.normalize("NFKC", name).casefold().rstrip("."), name
        )
        for name, _ in Counter(rows["agent"].tolist()).most_common()
    }
    if len(first_spellings) == len(canonical_names):
        return rows["agent"]
    keys = rows.filter(["agent", "game", "seed", "frames"])
    agents = rows["agent"].map(canonical_names)
    if (is_collision := keys.assign(agent=agents).duplicated() & ~keys.duplicated()).any():
        name = agents[is_collision].iloc[0]
        variants = " and ".join(
            repr(key) for key in canonical_names if canonical_names[key] == name
        )
        raise UserError(
            f"{source.name}: are {variants} one agent or two? "
            "Use one spelling, or clearly distinct names."
        )
    return agents
