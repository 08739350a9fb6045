"""Names of games, small tasks and game sets. Has no slow top-level imports."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from qladder.agents.errors import UserError, make_unknown_name_error
from qladder.agents.plugins import is_plugin

_ATARI57_IDS = """
    alien amidar assault asterix asteroids atlantis bank_heist battle_zone beam_rider
    berzerk bowling boxing breakout centipede chopper_command crazy_climber defender
    demon_attack double_dunk enduro fishing_derby freeway frostbite gopher gravitar hero
    ice_hockey jamesbond kangaroo krull kung_fu_master montezuma_revenge ms_pacman
    name_this_game phoenix pitfall pong private_eye qbert riverraid road_runner robotank
    seaquest skiing solaris space_invaders star_gunner surround tennis time_pilot tutankham
    up_n_down venture video_pinball wizard_of_wor yars_revenge zaxxon
"""
ATARI57 = tuple(_ATARI57_IDS.split())
# ale-py's other ROMs, except combat, joust, maze_craze and warlords, which need two players.
_OTHER_ROM_IDS = """
    adventure air_raid atlantis2 backgammon basic_math blackjack carnival casino crossbow
    darkchambers donkey_kong earthworld elevator_action entombed et flag_capture frogger galaxian
    hangman haunted_house human_cannonball journey_escape kaboom keystone_kapers king_kong klax
    koolaid laser_gates lost_luggage mario_bros miniature_golf mr_do othello pacman pitfall2
    pooyan sir_lancelot space_war superman tetris tic_tac_toe_3d trondead turmoil video_checkers
    video_chess video_cube word_zapper
"""
ATARI_GAMES = (*ATARI57, *_OTHER_ROM_IDS.split())

_UNKNOWN_GAME_HINT = "See docs/environments.md for ROMs, gymnasium ids (CartPole-v1) and module:ID."
_VERSION_SUFFIX = re.compile(r"-v\d+$")
# `module:callable`, or `module:ID`: gymnasium's notation for an id that `module` registers.
_QUALIFIED_NAME = re.compile(r"([^\W\d]\w*(?:\.\w+)*):(?:[\w-]+/)?\w[\w.-]*")


class SizeRange(NamedTuple):
    """The size parameter of a small task, which is a suffix of its name, as in `memory_40`."""

    default: int
    minimum: int
    maximum: int


TASKS = {
    "random_coin": SizeRange(15, 3, 31),
    "memory": SizeRange(10, 1, 1000),
    "maze": SizeRange(9, 5, 21),
    "late_reward": SizeRange(20, 1, 1000),
    "catch": SizeRange(5, 3, 15),
}

SETS = {
    "atari57": ATARI57,
    # Kaiser et al. (2020); the list is that of rliable (Agarwal et al., 2021).
    "atari100k": (
        *("alien", "amidar", "assault", "asterix", "bank_heist", "battle_zone", "boxing"),
        *("breakout", "chopper_command", "crazy_climber", "demon_attack", "freeway", "frostbite"),
        *("gopher", "hero", "jamesbond", "kangaroo", "krull", "kung_fu_master", "ms_pacman"),
        *("pong", "private_eye", "qbert", "road_runner", "seaquest", "up_n_down"),
    ),
    # Aitchison, Sweetser and Hutter (2022).
    "atari5": ("battle_zone", "double_dunk", "name_this_game", "phoenix", "qbert"),
    # Badia et al. (2020), Agent57, section 4.
    "challenging": (
        *("beam_rider", "freeway", "montezuma_revenge", "pitfall", "pong"),
        *("private_eye", "skiing", "solaris", "surround", "venture"),
    ),
    "small_suite": ("maze", "late_reward", "catch"),
}


def _normalize_name(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


_SPELLINGS = {_normalize_name(name): name for name in (*ATARI_GAMES, *TASKS)} | {
    "montezumasrevenge": "montezuma_revenge",
    "montezuma": "montezuma_revenge",
    "upanddown": "up_n_down",
    "jamesbond007": "jamesbond",
}


def get_canonical_game(name: str) -> str:
    """The id of a game under any usual spelling: `ALE/MsPacman-v5`, `Ms. Pac-Man`, `ms_pacman`."""
    if _QUALIFIED_NAME.fullmatch(name):
        return name
    if re.fullmatch(r"blackjack-v\d+", name.strip().lower()):  # the ROM is ALE/Blackjack-v5
        return _find_gymnasium_id(name)
    stem = re.sub(r"^(ale|qladder)/|(noframeskip|deterministic)?-v\d+$", "", name.strip().lower())
    normalized = _normalize_name(stem)
    if normalized in _SPELLINGS:
        return _SPELLINGS[normalized]
    task = _SPELLINGS.get(normalized.rstrip("0123456789"), "")
    if task not in TASKS:
        if re.search(r"^ale/|noframeskip|deterministic", name.strip().lower()):
            raise make_unknown_name_error("game", stem, ATARI_GAMES, _UNKNOWN_GAME_HINT)
        return _find_gymnasium_id(name)
    size, size_range = int(normalized.removeprefix(_normalize_name(task))), TASKS[task]
    if not size_range.minimum <= size <= size_range.maximum:
        raise UserError(
            f"The size of {task} must be {size_range.minimum} to {size_range.maximum}, not {size}."
        )
    return task if size == size_range.default else f"{task}_{size}"


def _find_gymnasium_id(name: str) -> str:
    """Returns `name` if it is a registered id, and otherwise raises the unknown-game error."""
    env_ids = []
    if _VERSION_SUFFIX.search(name.strip()):
        import gymnasium

        # ALE's ids are registered only once ale_py is imported, and are spellings of ROM ids.
        specs = gymnasium.registry.values()
        env_ids = [spec.id for spec in specs if not str(spec.entry_point).startswith("ale_py")]
    if name.strip() in env_ids:
        return name.strip()
    known_names = [*ATARI_GAMES, *TASKS, *SETS, *env_ids]
    raise make_unknown_name_error("game", name, known_names, _UNKNOWN_GAME_HINT)


def is_atari_game(game: str) -> bool:
    """Whether the canonical name `game` is an ALE ROM id."""
    return game in ATARI_GAMES


def is_external_game(game: str) -> bool:
    """Whether the canonical name `game` is a `module:callable` or a gymnasium id."""
    return bool(_QUALIFIED_NAME.fullmatch(game) or _VERSION_SUFFIX.search(game))


def get_game_plugin(game: str) -> str | None:
    """The user code that `game` imports, as `module:callable` or as a bare `module`."""
    if is_plugin(game):
        return game
    return match[1] if (match := _QUALIFIED_NAME.fullmatch(game)) else None


def expand_games(names: Iterable[str]) -> list[str]:
    """Game ids for a list of games and sets, in order and without duplicates."""
    sets = {_normalize_name(name): games for name, games in SETS.items()}
    games = (
        game
        for name in names
        for game in sets.get(_normalize_name(name)) or [get_canonical_game(name)]
    )
    return list(dict.fromkeys(games))


def split_task(game: str) -> tuple[str, int]:
    """The task and size that a small task's id denotes."""
    if game in TASKS:
        return game, TASKS[game].default
    task, _, size = game.rpartition("_")
    return task, int(size)
