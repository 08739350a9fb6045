from pathlib import Path

import pytest

from qladder.agents.errors import UserError
from qladder.workflow.store.layout import Layout
from qladder.workflow.study import Study

STORED_REPORT = Path(__file__).parents[3] / "reports/laptop/index.html"


def test_the_workflow_replaces_its_own_page_and_no_other(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    layout = Layout(Study.load(overrides={"study": "small"}))
    layout.reports.mkdir(parents=True)
    (layout.reports / "index.html").write_bytes(STORED_REPORT.read_bytes())
    layout.check_files()
    (layout.reports / "index.html").write_text("<title>My notes</title>")
    with pytest.raises(UserError, match="is not a qladder report"):
        layout.check_files()
