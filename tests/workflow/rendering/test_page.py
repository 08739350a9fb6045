import html
import re
import shlex
import shutil
from pathlib import Path
from urllib.parse import unquote

import pytest
from playwright.sync_api import sync_playwright
from synthetic import SyntheticStudy

from qladder.workflow.jobs import JOBS
from qladder.workflow.report import derive_tables, write_figure, write_page

SCRIPT_NAME = "<script>document.title='run'</script>"
FIGURE_NAMES = ["cliffwalk", "learning_curves"]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    study = (
        SyntheticStudy()
        .add_runs("dqn", reduced=True, changes={"envs": 8})
        .add_runs(SCRIPT_NAME)
        .add_toys()
    )
    study.add_runs("double", reduced=True).add_metrics(SCRIPT_NAME, ["loss", SCRIPT_NAME])
    study.evaluations[0][5] = 2
    tables = study.write(directory / "tables", missing=["double on pong, seed 0"])
    for name in FIGURE_NAMES:
        write_figure(name, tables, directory)
    write_page(tables, directory, FIGURE_NAMES)
    return directory / "index.html"


@pytest.mark.parametrize(
    "expected_text",
    [
        "Partial results: 1 run missing",
        "counted as scored: dqn on pong, seed 0 (2)",
        "DQN (reduced)",
        "envs=8",
        "57-game table of Badia",
        "torch 2.13.0",
        "4766.25",
        "Withdrawn: the two sides also differ in envs",
        'Figure <a href="#cliffwalk">cliffwalk</a>, table <a href="tables/cliffwalk.csv">',
    ],
)
def test_the_report_states_its_caveats_and_sources(report, expected_text):
    assert expected_text in report.read_text()


@pytest.mark.parametrize(
    ("manifest", "expected_text"),
    [
        ({}, "An oracle needs fewer updates"),
        ({"figures": []}, "0 runs"),
        (
            {"figures": [], "sweeps": {"a": ["envs"]}, "claims": [{"better": "b", "than": "c"}]},
            "No run of b",
        ),
    ],
)
def test_a_study_without_runs_has_a_report(tmp_path, manifest, expected_text):
    SyntheticStudy().add_toys().write(tmp_path, **manifest)
    (tmp_path / "runs.csv").write_text("run\n")
    derive_tables(tmp_path)
    write_page(tmp_path, tmp_path, [])
    assert expected_text in (tmp_path / "index.html").read_text()


def test_a_users_report_opens_with_their_result_and_can_be_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tables, reports = (Path(parent, "it's $a #1") for parent in ("results", "reports"))
    study = SyntheticStudy().add_runs("dqn").add_runs(SCRIPT_NAME, level=0.9).add_toys()
    claims = [{"better": SCRIPT_NAME, "than": "dqn"}]
    derive_tables(study.write(tables, claims=claims, figures=["corridor"]))
    write_figure("learning_curves", tables, reports)
    write_page(tables, reports, ["learning_curves"])
    page = (reports / "index.html").read_text()

    assert re.findall("<h2>(.*)</h2>", html.unescape(page)) == [
        *("Result", "Figures", "The papers' claims", "Tables", "Methods", "Provenance")
    ]
    assert re.search(r'<td class="best">[89]\d\.\d <small>', page)
    assert ">supported<" in page and "Holm: survives" in page and "<script" not in page
    assert re.search(r"survive Holm's correction: ([1-9]) of \1\.", page)
    assert "evaluates the corridor faster" in page and "Cliffwalk" not in page
    links = re.findall(r'<a href="([^"]*)"', page)
    assert {"#learning_curves", "../../results/it%27s%20%24a%20%231/evaluations.csv"} <= set(links)
    for link in links:
        assert f'id="{link[1:]}"' in page if link[0] == "#" else (reports / unquote(link)).is_file()

    (command,) = re.findall("<pre.*?>(.*)</pre>", page)
    job, *arguments = shlex.split(html.unescape(command))[3:]
    expected = (png_path := reports / "learning_curves.png").read_bytes()
    png_path.unlink()
    JOBS[job](*arguments)
    assert png_path.read_bytes() == expected


def test_the_report_in_a_browser(report):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("no chromium on PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(offline=True)
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.goto(report.as_uri())

        assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]
        assert errors == []
        assert page.title() == "qladder: synthetic"
        assert SCRIPT_NAME in page.locator("#tables").inner_text()
        sections = ["Claims", "Benchmark", "PER", "Tables", "Methods", "Diagnostics", "Provenance"]
        assert page.locator("h2").all_inner_texts() == sections
        assert page.evaluate("[...document.images].map(i => i.naturalWidth > 600)") == [True] * 3
        links = page.locator("figure a").evaluate_all("all => all.map(a => a.getAttribute('href'))")
        assert [(report.parent / link).is_file() for link in links] == [True] * 12

        untested_claim = page.get_by_text("Agent57 is above human on all 57 games")
        assert not untested_claim.is_visible()
        page.get_by_text("Not run in this study").click()
        assert untested_claim.is_visible()
        page.get_by_role("navigation").get_by_text("PER").click()
        assert 0 <= page.locator("#per h2").bounding_box()["y"] < 200

        page.set_viewport_size({"width": 375, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
