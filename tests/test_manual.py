import re

import pytest

from modelbuild.cli import COMMANDS
from modelbuild.execution.settings import VARIABLES
from tests import manual

every_page = pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.name)


def read(page):
    return page.read_text(encoding="utf-8")


def prose(page):
    return re.sub(r"^```.*?^```", "", read(page), flags=re.S | re.M)


def anchors(page):
    """The anchors that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        file = page.parent / path if path else page
        return file.exists() and (not anchor or anchor in anchors(file))

    return [link for link in re.findall(r"\]\(([^)]+)\)", prose(page)) if "://" not in link and not resolves(link)]


@every_page
def test_generated_tables_are_up_to_date(page):
    assert read(page) == manual.updated(read(page)), "run: python -m tests.manual"


def test_each_generated_table_stands_on_one_page():
    shown = [match["name"] for page in manual.PAGES for match in manual.GENERATED.finditer(read(page))]
    assert sorted(shown) == sorted(manual.tables())


def test_the_manual_names_every_variable_and_command():
    text = read(manual.ROOT / "docs/builders.md")
    assert [name for name in (*VARIABLES, *COMMANDS) if f"`{name}" not in text] == []


@every_page
def test_relative_links_and_anchors_resolve(page):
    assert broken_links(page) == []


def test_broken_links_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("## A team's cache\n[a](#a-teams-cache) [b](page.md#gone) [c](gone.md) [d](page.md)\n")
    assert broken_links(page) == ["page.md#gone", "gone.md"]
