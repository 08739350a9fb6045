import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]


def list_anchors(text):
    headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_point_to_existing_files_headings_and_functions(page):
    broken = []
    links = re.findall(r"\[([^\[\]]*)\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
    for label, target, anchor in links:
        path = page.parent / target if target else page
        if not path.exists():
            broken.append(target)
        elif anchor and anchor not in list_anchors(path.read_text("utf-8")):
            broken.append(f"{target}#{anchor}")
        elif path.suffix == ".py":
            names = re.findall(r"`(?:\w+\.)?(\w+)`", label)
            source = path.read_text("utf-8")
            broken += [n for n in names if n != "py" and not re.search(rf"\b{n}\b", source)]
    assert broken == []
