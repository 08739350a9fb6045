from pathlib import Path

import numpy as np
import pytest
from synthetic import SyntheticStudy

from qladder.workflow.analysis import statistics
from qladder.workflow.analysis.grid import Grid
from qladder.workflow.analysis.results import Results
from qladder.workflow.analysis.statistics import Sample
from qladder.workflow.analysis.summaries import build_per_game_table, build_summary_table
from qladder.workflow.papers.benchmark.tables import build_standings_table, compare_with_published

LAPTOP_TABLES = Path(__file__).parents[3] / "results/laptop"


def make_peak_sample(curves):
    """From [games, seeds, points]."""
    peaks = curves.mean(axis=1).argmax(axis=-1)
    return Sample(curves[np.arange(len(curves)), :, peaks], list(curves))


def test_the_best_snapshot_of_a_stored_game_is_the_maximum_of_the_seed_mean():
    grid = Grid.from_main_runs(Results(LAPTOP_TABLES))
    grid = grid.select_runs(agent="dueling-per", game="kung_fu_master")
    assert build_per_game_table(grid, "best").data["hns"].round(3).tolist() == [0.409]
    assert build_summary_table(grid, "best").data["value"].round(3)[0] == 0.409
    standings = build_standings_table(grid).data.query("source == 'these runs'")
    means = standings.set_index("snapshot")["mean"].round(3)
    assert means[["best", "run_best"]].tolist() == [0.409, 0.514]


@pytest.mark.parametrize(
    ("preset", "expected"), [("dueling", 9), ("agent57", 6), ("ngu", 6), ("r2d2", 1), ("der", 1)]
)
def test_a_published_score_is_compared_with_its_papers_statistic(tmp_path, preset, expected):
    study = SyntheticStudy(seed_count=2, point_count=3).add_runs(preset)
    for row, score in zip(study.evaluations, [10, 0, 1, 2, 8, 1], strict=True):
        row[2] = score
    grid = Grid.from_main_runs(Results(study.write(tmp_path)))
    assert compare_with_published(grid, preset)["score"].tolist() == [expected]


def test_each_resample_selects_its_own_peak():
    sample = make_peak_sample(np.array([[[10.0, 0], [2, 8]]]))
    means = statistics.average_seeds(statistics.resample_scores(sample, statistics.make_rng()))
    # The resamples peak at 6, 8 and 10. At the sample's own peak they would be 2, 6 and 10.
    assert np.unique((means - means.min()).round(9)).tolist() == [0, 2, 4]


def test_the_interval_of_a_best_snapshot_has_the_centre_and_width_of_repeated_studies():
    studies = np.random.default_rng(0).normal(size=(300, 57, 3, 20))
    repeated_means = studies.mean(axis=2).max(axis=-1).mean(axis=-1)
    sample = make_peak_sample(studies[0])
    mean = statistics.estimate_statistics(sample, statistics.make_rng())["mean"]
    assert (mean.low + mean.high) / 2 == pytest.approx(mean.value, abs=0.01)
    assert (mean.high - mean.low) / 2 == pytest.approx(1.96 * repeated_means.std(), rel=0.4)
