"""Figures and tables for a two-column paper."""

import re
import shutil
import subprocess

import pandas as pd
import pytest
from matplotlib.text import Text
from synthetic import SyntheticStudy, make_complete_study

from qladder.agents.envs.games import ATARI57
from qladder.workflow.analysis.formats import Table, escape_latex
from qladder.workflow.analysis.results import Results
from qladder.workflow.papers.catalogue import FIGURES
from qladder.workflow.rendering import export, theme
from qladder.workflow.report import derive_tables, write_files

DOCUMENT = r"""\documentclass[twocolumn]{article}
\usepackage{array,booktabs,graphicx}
\begin{document}
\emergencystretch=\linewidth %% so that only what cannot break overflows
Table~\ref{tab:summary}.
%s
\end{document}
"""
AWKWARD_NAME = 'é_中$&#%{\\x}[1]<~^"' + "W" * 40

requires_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")


def compile_document(directory):
    """Input every .tex file in `directory`, and check that nothing overflows."""
    inputs = "\n".join(rf"\input{{{path.name}}}" for path in sorted(directory.glob("*.tex")))
    (directory / "main.ltx").write_text(DOCUMENT % inputs)
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "main.ltx"]
    process = subprocess.run(command, cwd=directory, capture_output=True, timeout=120, check=False)
    log = (directory / "main.log").read_text(errors="replace")
    assert process.returncode == 0, log[-2000:]
    assert not re.findall(r"Overfull.*|Float too large.*|Missing character.*", log)
    assert r"\newlabel{tab:summary}" in (directory / "main.aux").read_text()


@requires_latex
@pytest.mark.filterwarnings("ignore:Glyph 20013")
def test_the_tables_and_a_figure_compile_in_two_columns_without_overflow(tmp_path):
    study = SyntheticStudy().add_runs("dqn[epsilon.final=0.1]", ["pong", "alien"], reduced=True)
    study.add_runs(AWKWARD_NAME, ["pong", "alien"], 0.7, preset="dqn").add_toys()
    derive_tables(study.write(tmp_path))
    write_files(tmp_path, export.render_publication_files(FIGURES["iqm_curves"], Results(tmp_path)))
    compile_document(tmp_path)
    assert r"DQN $\varepsilon$=0.1" in (tmp_path / "summary.tex").read_text()
    assert r"\textbf{" in (tmp_path / "summary.tex").read_text()
    for name, points in (("one_column", b"234"), ("two_column", b"486")):
        pdf = (tmp_path / f"iqm_curves_{name}.pdf").read_bytes()
        assert b"/MediaBox [ 0 0 " + points + b" " in pdf
        assert b"/FontFile2" in pdf and b"/Type3" not in pdf


@pytest.mark.slow
@requires_latex
def test_tables_and_figures_larger_than_a_page_are_split(tmp_path):
    study = SyntheticStudy(point_count=2)
    for index, agent in enumerate(("dqn", "double", "per", "rainbow", "r2d2", "ngu", "agent57")):
        study.add_runs(agent, ATARI57, 8 * index - 1)
    derive_tables(study.write(tmp_path))
    text = pd.DataFrame(
        {"Setting": "a.key_name", "Value": ["some words " * (n % 30) for n in range(300)]}
    )
    contents = Table("text", "Text", "A note.", text, text).render_files()
    contents |= export.render_publication_files(FIGURES["learning_curves"], Results(tmp_path))
    write_files(tmp_path, contents)
    compile_document(tmp_path)
    assert b"page=2" in contents["learning_curves.tex"]
    assert (tmp_path / "per_game.tex").read_text().count("%)") == 7 * 57


def test_text_that_pdflatex_lacks_is_translated():
    expected = r"é $\beta$ $\pm$ $-$1 a-1 (U+4E2D) (U+0105)"
    assert escape_latex("é β ± -1 a-1 中 ą") == expected


@pytest.fixture(scope="module")
def complete_results(tmp_path_factory):
    study = make_complete_study(games=ATARI57[:5], frames=20_000_000)
    return Results(study.write(tmp_path_factory.mktemp("complete_results")))


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("width", theme.PUBLICATION_WIDTHS.values())
@pytest.mark.parametrize("name", FIGURES)
def test_every_figure_fits_a_page_with_readable_text_and_no_title(complete_results, name, width):
    with theme.use_theme(width):
        pages, _ = export.draw_pages(FIGURES[name], complete_results)
        for page in pages:
            page.draw_without_rendering()
            left, bottom, right, top = page.get_tightbbox().extents
            assert page.get_figwidth() == width
            assert min(left, bottom) > -0.01 and right < width + 0.01
            assert top - 0.01 < page.get_figheight() < 8
            assert min(text.get_fontsize() for text in page.findobj(Text)) >= 6
            assert not page.texts
