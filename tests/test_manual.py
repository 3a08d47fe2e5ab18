import re
import shutil

import pytest

from modelbuild.cli import COMMANDS
from modelbuild.execution.settings import VARIABLES
from tests import manual
from tests.support.project import Project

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


@pytest.mark.parametrize(("page", "names"), [("builders.md", VARIABLES), ("commands.md", COMMANDS)])
def test_the_manual_names_every_variable_and_command(page, names):
    text = read(manual.ROOT / "docs" / page)
    assert [name for name in names if f"| `{name}" not in text] == []


def test_the_readme_lists_every_page():
    readme, *pages = manual.PAGES
    _, table = read(readme).split("\n## Manual\n")
    assert [page.name for page in pages if f"(docs/{page.name})" not in table] == []


def test_the_readmes_first_example_prints_what_it_shows(tmp_path):
    pytest.importorskip("ai_edge_litert")
    sconstruct, printed = re.findall(r"^```(?:python|text)\n(.*?)^```", read(manual.ROOT / "README.md"), re.S | re.M)
    shutil.copytree(manual.ROOT / "models/shapes", tmp_path, dirs_exist_ok=True)
    project = Project(tmp_path, sconstruct)

    def wording(text):
        """The figures and versions vary with the machine."""
        return sorted(re.sub(r"\d[\d.e-]*", "N", line) for line in re.findall(r"^Built .*", text, re.M))

    assert wording(project.build().log) == wording(printed) != []


@every_page
def test_relative_links_and_anchors_resolve(page):
    assert broken_links(page) == []


def test_broken_links_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("## A team's cache\n[a](#a-teams-cache) [b](page.md#gone) [c](gone.md) [d](page.md)\n")
    assert broken_links(page) == ["page.md#gone", "gone.md"]
