import pandas as pd

from qladder.workflow.store.gather import downsample_metrics
from qladder.workflow.store.paths import RUNS_DIRECTORY


def test_a_long_series_is_averaged_and_a_short_one_is_unchanged():
    rows = [(frames, "loss", frames / 3) for frames in range(1, 101)]
    rows += [(50, "score", 123456.0), (100, "score", -2.0)]
    table = downsample_metrics(pd.DataFrame(rows, columns=["frames", "name", "value"]))
    loss, score = (table[table["name"] == name] for name in ("loss", "score"))
    assert loss["frames"].tolist() == list(range(4, 101, 4))
    assert loss["value"].tolist()[:2] == [0.8333, 2.167]
    assert score[["frames", "value"]].to_numpy().tolist() == [[50, 123500], [100, -2]]


def test_metrics_are_gathered_and_carried_through_archives(workspace):
    expected = workspace.read_tables()
    metrics = pd.read_csv(workspace.tables / "metrics.csv", dtype={"run": str})
    assert list(metrics) == ["run", "frames", "name", "value"]
    scores = metrics[metrics["name"] == "evaluation/score"]
    evaluations = pd.read_csv(workspace.tables / "evaluations.csv", dtype={"run": str})
    columns = ["run", "frames"]
    assert scores[[*columns, "value"]].to_numpy().tolist() == (
        evaluations[[*columns, "score"]].to_numpy().tolist()
    )
    workspace.remove_run_directories()
    workspace.gather(agents="dqn")
    assert pd.read_csv(workspace.tables / "metrics.csv")["run"].nunique() == 1
    workspace.gather()
    assert workspace.read_tables() == expected


def test_no_file_is_written_without_rows(workspace):
    workspace.gather(seeds=[9], partial=True)
    assert "metrics.csv" not in workspace.read_tables()
    assert list(RUNS_DIRECTORY.glob("*/metrics.csv"))
