"""The paper's figures 1 and 2."""

from qladder.workflow.analysis.results import Results
from qladder.workflow.papers.per.claims import describe_cliffwalk_scale
from qladder.workflow.rendering import plots, theme
from qladder.workflow.rendering.styles import BLACK, PRESET_STYLES, PURPLE, Style
from qladder.workflow.rendering.theme import Drawing

_METHOD_STYLES = {
    "uniform": PRESET_STYLES["dqn"],
    "oracle": Style(BLACK, "-", "s"),
    "greedy": Style(PURPLE, "-", "D"),
    "rank": PRESET_STYLES["per-rank"],
    "proportional": PRESET_STYLES["per"],
}


def draw_cliffwalk(results: Results) -> Drawing:
    table = results.read_table("cliffwalk")
    by_case = table.groupby(["representation", "method", "states", "transitions"])
    data = by_case["updates"].agg(seeds="size", value="median", low="min", high="max")
    data = data.assign(converged=by_case["converged"].sum()).reset_index()
    representations = sorted(data["representation"].unique(), reverse=True)
    figure, axes = theme.create_panels(len(representations), size=(3.6, 2.7))
    for ax, representation in zip(axes, representations, strict=True):
        runs = table[table["representation"] == representation]
        plots.plot_seed_ranges(ax, runs, "transitions", "updates", "method", _METHOD_STYLES)
        panel_rows = data[data["representation"] == representation]
        unconverged = panel_rows[panel_rows["converged"] < panel_rows["seeds"]]
        ax.plot(unconverged["transitions"], unconverged["value"], "x", color=BLACK, markersize=7)
        plots.set_log_axis(ax, "x")
        plots.set_log_axis(ax, "y")
        ax.set_title(representation.capitalize())
    theme.label_panels(axes, "Transitions in memory", "Updates to converge")
    legend = {
        method: style.make_legend_handle(with_marker=True)
        for method, style in _METHOD_STYLES.items()
        if method in set(data["method"])
    }
    scale = describe_cliffwalk_scale(table)
    note = f"Simulated here: {scale}. Median over seeds, with their range."
    if not table["converged"].all():
        note += " At a cross, some runs were stopped before converging, so they would need more."
    return Drawing(figure, data, note, legend)
