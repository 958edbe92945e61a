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
    links = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
