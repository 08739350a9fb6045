"""All papers in the report's order, indexed by name. Imports no plotting, pandas or torch."""

from collections.abc import Collection

from qladder.workflow.experiment import RunRows
from qladder.workflow.papers.agent57.experiments import AGENT57
from qladder.workflow.papers.atari100k.experiments import ATARI100K
from qladder.workflow.papers.benchmark.experiments import BENCHMARK
from qladder.workflow.papers.checks.experiments import CHECKS
from qladder.workflow.papers.double_dqn.experiments import DOUBLE_DQN
from qladder.workflow.papers.dqn.experiments import DQN
from qladder.workflow.papers.dueling.experiments import DUELING
from qladder.workflow.papers.ngu.experiments import NGU
from qladder.workflow.papers.per.experiments import PER
from qladder.workflow.papers.r2d2.experiments import R2D2
from qladder.workflow.papers.rainbow.experiments import RAINBOW
from qladder.workflow.papers.sweeps.experiments import SWEEPS

PAPERS = (
    *(SWEEPS, BENCHMARK, CHECKS),
    *(DQN, DOUBLE_DQN, PER, DUELING, RAINBOW, R2D2, NGU, AGENT57, ATARI100K),
)

EXPERIMENTS = {experiment.name: experiment for paper in PAPERS for experiment in paper.experiments}
FIGURES = {figure.name: figure for paper in PAPERS for figure in paper.figures}
PAPERS_BY_FIGURE = {figure.name: paper for paper in PAPERS for figure in paper.figures}
CLAIMS = [(paper.name, claim) for paper in PAPERS for claim in paper.claims]
PUBLISHED_AGENTS = {agent.name: agent for paper in PAPERS for agent in paper.published_agents}


def list_supported_figures(rows: RunRows, table_names: Collection[str]) -> list[str]:
    """The figures that can be drawn from these rows of runs.csv and these auxiliary tables."""
    return [name for name, figure in FIGURES.items() if figure.is_supported(rows, table_names)]
