"""Diagnostics: values averaged over an interval of frames."""

from collections.abc import Iterable

from qladder.agents.state import Stateful


class MetricAverages(Stateful):
    saved = ("totals",)

    def __init__(self) -> None:
        self.totals: dict[str, list[float]] = {}  # name -> [sum, count]

    def add(self, name: str, value: float) -> None:
        total = self.totals.setdefault(name, [0.0, 0])
        total[0] += value
        total[1] += 1

    def collect_metrics(self) -> dict[str, float]:
        """The mean of each metric since the last call."""
        totals, self.totals = self.totals, {}
        return {name: total / count for name, (total, count) in totals.items()}


def collect_component_metrics(components: Iterable[object]) -> dict[str, float]:
    """Merge the results of `collect_metrics()` of the components that define it."""
    metrics: dict[str, float] = {}
    for component in components:
        metrics |= getattr(component, "collect_metrics", dict)()
    return {name: float(value) for name, value in metrics.items()}
