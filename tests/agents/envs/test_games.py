import subprocess
import sys

import pytest
from ale_py import ALEInterface, roms

from qladder.agents.envs.games import (
    ATARI57,
    ATARI_GAMES,
    SETS,
    expand_games,
    get_canonical_game,
    get_game_plugin,
    is_atari_game,
    is_external_game,
)
from qladder.agents.errors import UserError


def test_atari_games_are_the_roms_that_ale_supports():
    rom_ids = roms.get_all_rom_ids()
    supported = [game for game in rom_ids if ALEInterface.isSupportedROM(roms.get_rom_path(game))]
    assert sorted(ATARI_GAMES) == sorted(supported)


@pytest.mark.parametrize("game", ATARI_GAMES)
def test_usual_spellings(game):
    camel, spaced = game.title().replace("_", ""), game.title().replace("_", " ")
    spellings = (camel, spaced, game.upper(), f"ALE/{camel}-v5", f"{camel}NoFrameskip-v4")
    assert {get_canonical_game(spelling) for spelling in spellings} == {game}
    assert is_atari_game(game) and not is_external_game(game)


def test_spellings_of_the_papers():
    printed = ["Q*bert", "Ms. Pac-Man", "Montezuma\u2019s Revenge", "H.E.R.O.", "Up and Down"]
    assert expand_games(printed) == ["qbert", "ms_pacman", "montezuma_revenge", "hero", "up_n_down"]


def test_sets():
    sizes = {"Atari-57": 57, "Atari 100k": 26, "atari5": 5, "challenging": 10}
    assert {name: len(expand_games([name])) for name in sizes} == sizes
    assert {*SETS["challenging"], *SETS["atari5"], *SETS["atari100k"]} < set(ATARI57)
    assert len(expand_games(["Pong", "challenging"])) == 10


def test_sizes_of_small_tasks():
    assert expand_games(["memory_40", "RandomCoin-15"]) == ["memory_40", "random_coin"]
    with pytest.raises(UserError, match="5 to 21, not 99"):
        get_canonical_game("maze_99")


@pytest.mark.parametrize(
    ("game", "plugin"),
    [
        ("CartPole-v1", None),
        ("Blackjack-v1", None),
        ("tabular/CliffWalking-v0", None),
        ("lab.envs:make", "lab.envs:make"),
        ("lab.envs:Pong-v0", "lab.envs"),
        ("lab:suite/Grid-5x5-v0", "lab"),
    ],
)
def test_external_games(game, plugin):
    assert get_canonical_game(game) == game
    assert is_external_game(game) and not is_atari_game(game)
    assert get_game_plugin(game) == plugin


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("brekout", "Did you mean 'breakout'"),
        ("ALE/Pnog-v5", "Did you mean 'pong'"),
        ("cartpole-v1", "Did you mean 'CartPole-v1'"),
        ("CartPole-v7", "Did you mean 'CartPole-v"),
        ("warlords", "Unknown game 'warlords'"),
    ],
)
def test_unknown_games_are_rejected(name, message):
    with pytest.raises(UserError, match=message):
        get_canonical_game(name)


def test_built_in_names_do_not_import_gymnasium():
    code = (
        "import sys; from qladder.agents.envs.games import expand_games; "
        "expand_games(['ALE/Tetris-v5', 'memory_3', 'lab:Grid-v0']); print('numpy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
