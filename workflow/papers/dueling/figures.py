"""The paper's figures 2 and 3."""

import numpy as np

from qladder.workflow.analysis.grid import Grid
from qladder.workflow.analysis.results import Results
from qladder.workflow.analysis.summaries import get_agent_labels
from qladder.workflow.analysis.text import format_game_title, truncate_name
from qladder.workflow.papers.dueling.claims import describe_corridor_scale, read_corridor_table
from qladder.workflow.rendering import plots, theme
from qladder.workflow.rendering.styles import BLUE, VERMILION, Style
from qladder.workflow.rendering.theme import Drawing

_ARCHITECTURE_STYLES = {"single": Style(BLUE), "dueling": Style(VERMILION, "--")}
_SAMPLER_TITLES = {"all": "All pairs", "policy": "From π"}


def draw_corridor(results: Results) -> Drawing:
    table = read_corridor_table(results).query("updates > 0")
    by_panel = table.groupby(["sampler", "actions"])
    figure, axes = theme.create_panels(len(by_panel), table["actions"].nunique(), (1.9, 1.9))
    for ax, (_, runs) in zip(axes, by_panel, strict=True):
        sampler, action_count = runs[["sampler", "actions"]].iloc[0]
        plots.plot_seed_ranges(
            ax,
            runs,
            "updates",
            "squared_error",
            "architecture",
            _ARCHITECTURE_STYLES,
            markers=False,
        )
        ax.set_title(f"{_SAMPLER_TITLES[sampler]}, {action_count}\xa0actions")
        errors = table.loc[table["sampler"] == sampler, "squared_error"]
        ax.update_datalim([(1, errors.min()), (1, errors.max())])  # a sampler's panels share it
        plots.set_log_axis(ax, "x")
        plots.set_log_axis(ax, "y")
        ax.tick_params(labelleft=theme.is_in_first_column(ax))
    theme.label_panels(axes, "Updates", "Squared error")
    by_point = table.groupby(["sampler", "actions", "architecture", "updates"])["squared_error"]
    data = by_point.agg(value="median", low="min", high="max").reset_index()
    note = (
        f"Trained here: {describe_corridor_scale(table)}. The error is summed over Q(s, a). Median "
        "over seeds, with their range. The paper does not state its sampler. All pairs: every "
        "state and action in each update. From π: uniform states, with actions drawn from "
        "the policy."
    )
    legend = {name: style.make_legend_handle() for name, style in _ARCHITECTURE_STYLES.items()}
    return Drawing(figure, data, note, legend)


def draw_saliency(results: Results) -> Drawing:
    table = results.read_table("saliency")
    runs = results.runs[results.runs["run"].isin(table["run"])].drop_duplicates("run")
    moments = [rows for _, rows in table.groupby(["run", "moment"], sort=False)]
    figure, axes = theme.create_panels(2 * len(moments), 4, size=(1.8, 2.0))
    runs_by_id, labels = runs.set_index("run"), get_agent_labels(results)
    for index, ax in enumerate(axes):
        rows, stream = moments[index // 2], ("value", "advantage")[index % 2]
        pixels, gradients = (
            rows.pivot_table(name, "row", "column").to_numpy()[..., None]
            for name in ("pixel", stream)
        )
        # The paper puts the gradient alone in the red channel. Blending keeps the frame grey.
        alpha = np.clip(gradients, 0, 1)
        ax.imshow(pixels / 255 * (1 - alpha) + alpha * (1, 0.1, 0), interpolation="nearest")
        run = runs_by_id.loc[rows["run"].iloc[0]]
        subtitle = f"{format_game_title(run['game'])}, step {rows['step'].iloc[0]}"
        ax.set_title(f"{truncate_name(labels[run['agent']], 14)}: {stream}\n{subtitle}")
        ax.set_axis_off()
    explanation = "Each map is scaled to its own largest gradient."
    return Drawing(figure, table, theme.format_note(Grid(results, runs), explanation))
