"""The report: one offline page of claims, figures, tables, diagnostics and provenance."""

import base64
import io
import json
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import pandas as pd
from PIL import Image

from qladder.workflow.analysis.claims import OWN_PAPER
from qladder.workflow.analysis.formats import Table
from qladder.workflow.analysis.grid import Grid
from qladder.workflow.analysis.results import Results
from qladder.workflow.analysis.summaries import collect_notices
from qladder.workflow.analysis.text import format_count, format_list, format_range
from qladder.workflow.analysis.verdicts import NOT_RUN, VERDICTS
from qladder.workflow.experiment import Figure, Paper
from qladder.workflow.rendering import theme
from qladder.workflow.rendering.diagnostics import draw_diagnostics
from qladder.workflow.rendering.export import encode_png

_WIDE_IMAGE_PIXELS = 1600
_DIAGNOSTICS_DPI = 120
# A user's study opens with these tables.
_RESULT_TABLES = ("sweeps", "summary")
# It omits these unless it has Atari runs.
_PUBLISHED_TABLES = ("standings",)


class StudySections(NamedTuple):
    """What a study's page has, and a comparison's lacks."""

    claims: Table
    methods: str
    methods_tables: Sequence[Table]
    figure_commands: Mapping[str, str]
    tables_path: str  # relative to the page


def _embed_image(png: bytes) -> dict[str, Any]:
    with Image.open(io.BytesIO(png)) as image:
        is_wide = image.width > _WIDE_IMAGE_PIXELS
    return {"base64": base64.b64encode(png).decode(), "is_wide": is_wide}


def _reduce_to_palette(png: bytes) -> bytes:
    """Re-encode with 256 colours, which takes about a third of the bytes."""
    buffer = io.BytesIO()
    with Image.open(io.BytesIO(png)) as image:
        image.convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(buffer, "png")
    return buffer.getvalue()


def _render_diagnostics(results: Results) -> dict[str, dict[str, Any]]:
    with theme.use_theme():
        return {
            title: _embed_image(_reduce_to_palette(encode_png(drawing.figure, _DIAGNOSTICS_DPI)))
            for title, drawing in draw_diagnostics(results)
        }


def _format_json_entries(column: pd.Series, separator: str) -> str:
    """The distinct key-value pairs in a column of JSON objects."""
    entries = (entry for text in column.dropna().unique() for entry in json.loads(text).items())
    return ", ".join(dict.fromkeys(f"{key}{separator}{value}" for key, value in entries))


def _build_provenance_table(results: Results) -> pd.DataFrame:
    """A row for each agent of each experiment."""
    rows = []
    for (experiment, agent), runs in results.runs.groupby(["experiment", "agent"], sort=False):
        devices = runs["device"].astype(str) + " " + runs["precision"].astype(str)
        protocol = Grid(results, runs).describe_protocol()
        rows.append(
            {
                "Experiment": experiment,
                "Agent": agent,
                "Runs": f"{len(runs):,}",
                "Frames": format_range(runs["frames"]),
                "Scored by": f"{protocol}, {format_count(runs['episodes'], 'episode')}",
                "Episodes capped": f"{runs['truncated'].sum():,.0f}",
                "Flagged": f"{runs['flagged'].sum():,.0f}",
                "Device": format_list(devices.dropna().unique().tolist()),
                "Minutes": f"{runs['seconds'].sum() / 60:,.1f}",
                "Reduced settings": _format_json_entries(runs["changes"], "=") or "none",
            }
        )
    return pd.DataFrame(rows)


def _list_claim_rows(claims: Table) -> list[dict[str, Any]]:
    """The printed claims, with the columns of claims.csv and, capitalised, the printed ones."""
    printed = claims.formatted.rename(columns={"Holm's correction": "Holm"})
    return claims.data.join(printed, how="inner").to_dict("records")  # type: ignore[return-value]


def _group_figures(
    papers: Sequence[Paper], names: Collection[str], requested_names: Collection[str] | None
) -> list[tuple[Paper, list[Figure]]]:
    """By paper. In a user's study, the figures that it did not request come first, together."""
    groups = [(paper, [f for f in paper.figures if f.name in names]) for paper in papers]
    if requested_names is not None:
        own = [f for _, figures in groups for f in figures if f.name not in requested_names]
        groups = [(paper, [f for f in figures if f not in own]) for paper, figures in groups]
        groups.insert(0, (Paper("Figures", ""), own))
    return [(paper, figures) for paper, figures in groups if figures]


def render_page(
    results: Results,
    papers: Sequence[Paper],
    images: Mapping[str, bytes],
    tables: Sequence[Table],
    study: StudySections | None = None,
) -> bytes:
    """The HTML, with a section for each of `papers` that has a figure in `images` (PNG by name)."""
    grid = Grid.from_main_runs(results)
    claim_rows = _list_claim_rows(study.claims) if study else []
    paper_claims = [row for row in claim_rows if row["paper"] != OWN_PAPER]
    verdict_counts = Counter(row["verdict"] for row in paper_claims)
    is_user_study = results.requested_figures is not None
    hidden_names = _PUBLISHED_TABLES if is_user_study and grid.runs["stand_in"].all() else ()
    tables = [table for table in tables if len(table.formatted) and table.name not in hidden_names]
    result_names = _RESULT_TABLES if is_user_study else ()
    has_provenance = not (results.is_imported or results.runs.empty)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("page.html").render(
        results=results,
        scale=grid.describe_scale() if grid.agents else "",
        run_count=format_count(results.runs["run"].nunique(), "run"),
        has_reduced_runs=results.runs["reduced"].any(),
        notices=collect_notices(results),
        study=study,
        is_user_study=is_user_study,
        own_claims=[row for row in claim_rows if row["paper"] == OWN_PAPER],
        tested_claims=[row for row in paper_claims if row["verdict"] != NOT_RUN],
        untested_claims=[row for row in paper_claims if row["verdict"] == NOT_RUN],
        verdict_counts={verdict: verdict_counts[verdict] for verdict in VERDICTS},
        sections=_group_figures(papers, images, results.requested_figures),
        images={name: _embed_image(png) for name, png in images.items()},
        result_tables=[table for table in tables if table.name in result_names],
        tables=[table for table in tables if table.name not in result_names],
        diagnostics=_render_diagnostics(results),
        provenance=_build_provenance_table(results) if has_provenance else None,
        versions=_format_json_entries(results.runs["versions"], " "),
    )
    return page.encode()
