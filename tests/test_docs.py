import re
import runpy

import pytest

from support.guides import PAGES
from support.programs import ROOT

tables = runpy.run_path(str(ROOT / "docs/tables.py"))


@pytest.mark.parametrize("page", tables["PAGES"], ids=lambda page: page.name)
def test_generated_tables_are_current(page):
    assert page.read_text() == tables["filled"](page), "run `python docs/tables.py`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def is_broken(path, anchor):
        target = page.parent / (path or page.name)
        return not target.exists() or (anchor and anchor not in anchors(target))

    assert [link for link in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)", page.read_text()) if is_broken(*link)] == []


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
