import gzip

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qladder.agents.errors import UserError
from qladder.workflow.readers import source
from qladder.workflow.readers.merge import read_scores
from qladder.workflow.readers.sheet import read_sheet
from qladder.workflow.readers.source import ReadOptions

HEADER = "agent,game,seed,frames,score\n"
PLAIN = HEADER + "mine,ms_pacman,1,250000,1234.5\nmine,pong,2,1000000,-20\n"
ROWS = [["mine", "ms_pacman", "1", 250_000, 1234.5], ["mine", "pong", "2", 1_000_000, -20]]


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        {"scores.csv.gz": gzip.compress(PLAIN.encode())},
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", " , "),
        PLAIN.replace(",", ";").replace(".", ","),
        PLAIN.replace("\n", ",\n"),
        PLAIN.replace("mine,pong", "Mine,PONG"),
        'Results, "final\n\n' + PLAIN.replace("\n", "\n,,,,\n\n"),
        PLAIN.replace(HEADER, "Algorithm,Env ID,SEED,Frames,Return\n"),
        PLAIN.replace("ms_pacman", "ALE/MsPacman-v5").replace("pong", "PongNoFrameskip-v4"),
        PLAIN.replace("250000", '"250,000"').replace("1000000", "1M").replace("1234", "1 234"),
        PLAIN.replace("250000", "250.000").replace("1000000", "1e6").replace("-", "\u2212"),
        PLAIN.replace("1234.5", '"1,234.5"').replace(",1,", ",1.0,"),
        PLAIN.replace("1234.5", "1234.5 ± 1.5").replace("-20", "-20 (0.5)"),
        PLAIN
        + "Total,,,,1214.5\nmine,Mean HNS,1,1M,3\nmine,pong,Std. dev.,1M,3\nmine,pong,95% CI,1M,3",
        "Agent,mine\n" + PLAIN,
        f"```csv\n{PLAIN}```\n",
        "|" + PLAIN.replace(",", "|").replace("\n", "|\n|").replace("\n", "\n|---|---|\n", 1),
        PLAIN.replace("mine,pong", HEADER + "mine,pong"),
        ",score,run,frames,seed,game,agent\n0,1234.5,a,250000,1,ms_pacman,mine\n1,-20,b,1e6,2,pong,mine",
    ],
)
def test_a_table_parses_identically_in_every_dialect(read_rows, content):
    assert read_rows(content) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEADER, "no rows"),
        (PLAIN.encode("utf-16"), "not UTF-8"),
        ({"scores.csv.gz": PLAIN}, "Cannot read"),
        (
            PLAIN.replace("frames", "steps"),
            "'steps' may count frames or agent steps.*--frames-per-step",
        ),
        (PLAIN.replace("score", "score,Score"), "which column is the score: 'score', 'Score'"),
        ("Title\n\n" + PLAIN.replace("-20", "crashed"), "line 5: score 'crashed'"),
        (PLAIN.replace("-20", ""), "line 3: score is empty"),
        (PLAIN.replace("-20", "nan"), "line 3: score 'nan'"),
        (PLAIN.replace("-20", "1e999"), "line 3: score '1e999' is too large"),
        (PLAIN.replace("pong", ""), "line 3: game is empty"),
        (PLAIN.replace("250000", "0.25"), "line 2: frames '0.25' is not an integer"),
        (PLAIN.replace("1234.5", "1234,5"), "line 2: the cell '5' is beyond the last column"),
        (PLAIN.replace("-20", "1,2,3"), "line 3"),
        (PLAIN.replace("1234.5", '"1,234"'), "line 2: score '1,234'.*--decimal"),
        (PLAIN.replace("1234.5", "1.234").replace(",", ";"), "--decimal"),
        (PLAIN + "MINE,pong,2,1000000,3", "are 'mine' and 'MINE' one agent or two"),
        (PLAIN.replace("-20", "-2\x000"), "NUL"),
        (PLAIN.replace("agent", "model"), "no column called agent.*'model'.*--column agent="),
        (PLAIN.replace("score", "hns"), "no column called score"),
        (PLAIN + "mine,pong,top,1M,3", "line 4: seed 'top' is not a number"),
        (HEADER + "a,Pong-v4,0,1,1\na,ALE/Pong-v5,1,1,1", "have different protocols"),
        (HEADER[:-1] + ",mode\na,pong,0,1,1,train\na,pong,0,2,5,eval", "differ in 'mode'"),
        (HEADER[:-1] + ",lr\na,pong,0,1,1,0.1\na,Pong,0,1,5,0.2", "differ in 'lr'"),
        ("model,game,seed,result\nx,pong,1,1\ny,pong,2,3", "no column called score"),
        ("Game,DQN,DQN\npong,1,2", "two columns are called 'DQN'"),
    ],
)
def test_a_bad_or_ambiguous_file_raises_a_user_error(read_rows, content, message):
    with pytest.raises(UserError, match=message):
        read_rows(content)


@pytest.mark.parametrize(("decimal", "score"), [(".", 1234), (",", 1.234)])
def test_the_decimal_mark_can_be_given(read_rows, decimal, score):
    assert read_rows(HEADER + 'a,pong,0,1,"1,234"', decimal=decimal)[0][-1] == score


def test_options_substitute_for_absent_columns(read_rows):
    assert read_rows("seed,score\n1,5", agent="a", game="Pong", frames=9) == [
        ["a", "pong", "1", 9, 5]
    ]


def test_a_file_past_the_limit_is_refused(read_rows, monkeypatch):
    monkeypatch.setattr(source, "MAX_BYTE_COUNT", len(PLAIN) - 1)
    with pytest.raises(UserError, match="is over"):
        read_rows(PLAIN)


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=4), st.booleans())
def test_grouped_numbers_read_back_in_either_convention(cents, european):
    text = "score\n" + "\n".join(f'"{amount / 100:,.2f}"' for amount in cents)
    text = text.translate(str.maketrans(",.", ".,")) if european else text
    numbers = read_sheet("sheet", text, ReadOptions()).parse_numbers("score")
    assert numbers.tolist() == [amount / 100 for amount in cents]


def test_episodes_are_averaged_despite_their_own_columns(read_rows):
    text = HEADER[:-1] + ",episode,length,lr\na,pong,0,9,1,0,50,0.1\na,pong,0,9,3,1,70,0.1"
    assert read_rows(text) == [["a", "pong", "0", 9, 2]]


def test_a_differing_column_separates_agents_or_is_ignored_on_request(read_rows):
    text = HEADER[:-1] + ",reward_std,lr\na,pong,0,9,1,0,0.1\na,pong,0,9,3,0,0.2"
    assert read_rows(text, ignore_columns=["LR"]) == [["a", "pong", "0", 9, 2]]
    assert read_rows(text, columns={"agent": ["agent", "lr"]}) == [
        ["a lr=0.1", "pong", "0", 9, 1],
        ["a lr=0.2", "pong", "0", 9, 3],
    ]


def test_rows_of_a_wide_table_that_differ_in_a_label_are_not_averaged(read_rows):
    with pytest.raises(UserError, match="differ in 'starts'"):
        read_rows("game,starts,A,B\npong,noop,1,2\npong,human,3,4", frames=9)


def test_a_chosen_column_must_exist(read_rows):
    with pytest.raises(UserError, match="--column seed=trail: no input has"):
        read_rows(PLAIN, columns={"seed": ["trail"]})


def test_a_score_with_a_spread_and_no_seed_is_a_mean(read_rows):
    rows = read_rows("game,score\npong,10.0 +/- 1.0", agent="a", frames=9)
    assert rows == [["a", "pong", "mean", 9, 10]]


def test_a_run_named_after_a_statistic_is_a_seed(read_rows):
    assert read_rows(HEADER + "a,pong,best-sweep-1,9,5")[0][2] == "best-sweep-1"


def test_a_column_that_splits_the_seeds_is_named():
    scores = pd.DataFrame({"seed": range(3), "score": 1, "lr": [1, 1, 2], "name": list("xyz")})
    [note] = read_scores(scores, ReadOptions("a", "pong", 9)).notes
    assert "seeds of one agent differ in 'lr'." in note


def test_a_dataframe_may_be_indexed_by_game():
    scores = pd.DataFrame({"A": [1], "B": [2]}, ["Pong"])
    rows = read_scores(scores, ReadOptions(frames=9)).rows
    assert rows[["agent", "game"]].to_numpy().tolist() == [["A", "pong"], ["B", "pong"]]


def test_a_mean_is_kept_only_without_its_runs(read_rows):
    means = HEADER + "a,pong,Mean,9,5\na,pong,std,9,1"
    assert read_rows(means) == [["a", "pong", "mean", 9, 5]]
    with pytest.raises(UserError, match="has a mean of a on pong, and another file has its runs"):
        read_rows({"means.csv": means, "runs.csv": HEADER + "a,pong,0,9,5"})


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (
            ",Random,Human,A,A std,B\nPong,-20.7,14.6,10.0 ± 1.0,1,-\nMedian,0,1,2,3,4",
            {},
            [["A", "pong", "mean", 9, 10]],
        ),
        (
            "Method,Pong,Boxing,Mean\nA,1,2,1.5",
            {},
            [["A", "pong", "mean", 9, 1], ["A", "boxing", "mean", 9, 2]],
        ),
        (
            "game,seed 1,seed 2,mean\npong,1,2,1.5",
            {"agent": "a"},
            [["a", "pong", "1", 9, 1], ["a", "pong", "2", 9, 2]],
        ),
        (
            "frames,seed,A,B\n5,0,1,2",
            {"game": "pong"},
            [["A", "pong", "0", 5, 1], ["B", "pong", "0", 5, 2]],
        ),
    ],
)
def test_wide_tables_are_stacked(read_rows, text, options, expected):
    assert read_rows(text, frames=9, **options) == expected


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("rewind", [[10, 1], [20, 4], [25, 5]]),
        ("append", [[10, 1], [20, 2], [30, 3], [50, 4], [55, 5]]),
        ("sort", [[10, 1], [20, 3], [30, 3], [25, 5]]),
    ],
)
def test_a_decreasing_frame_count_needs_an_interpretation(read_rows, mode, expected):
    text = "frames,score\n10,1\n20,2\n30,3\n20,4\n25,5"
    with pytest.raises(UserError, match=r"line 5: the frame count falls from 30 to 20.*--restarts"):
        read_rows(text, agent="a", game="pong")
    assert [row[3:] for row in read_rows(text, agent="a", game="pong", restarts=mode)] == expected


def test_a_tidy_run_that_starts_again_is_not_averaged_with_itself(read_rows):
    with pytest.raises(UserError, match="--restarts"):
        read_rows(HEADER + "".join(f"a,pong,0,{frames},1\n" for frames in (1, 2, 3, 1, 2)))
