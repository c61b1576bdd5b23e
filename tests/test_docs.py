"""The manual's examples run, and its lists are complete.

Each page runs from top to bottom in a scratch folder: every Python block, and every `hierisk` line
of a shell block that uses examples/. A block after `<!-- not run: REASON -->` is left out.
"""

import re
from pathlib import Path

import pytest
from typer.main import get_command

import hierisk as hr
from hierisk.cli import app
from tests.release.manual import examples, pages, run_command, workplace

REPOSITORY = Path(__file__).parents[1]
DOCS = REPOSITORY / "docs"


def read(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page",
    [page for page in pages(REPOSITORY) if any(examples(page))],
    ids=lambda page: page.relative_to(REPOSITORY).as_posix(),
)
def test_the_examples_run(page, tmp_path):
    names = {"__name__": "__main__"}
    with workplace(REPOSITORY / "examples", tmp_path):
        for example in examples(page):
            if isinstance(example, list):
                run_command(example)
            else:
                exec(compile(example, page, "exec"), names)


def test_every_command_is_listed():
    listed = re.findall(r"^\| \[`hierisk ([\w-]+)`\]", read(DOCS / "command-line.md"), re.MULTILINE)
    assert set(listed) == set(get_command(app).commands)


def test_the_api_has_the_public_names_and_no_others():
    text = "".join(map(read, (DOCS / "api").glob("*.md")))
    entries = [name.partition(".") for name in re.findall(r"^::: hierisk\.(\S+)", text, re.M)]
    extras = "dask", "plot", "torch"
    assert {name for name, _, inner in entries if not inner} == {*hr.__all__, *extras}
    assert all(inner in getattr(hr, name).__all__ for name, _, inner in entries if inner)


def test_the_api_lists_every_metric():
    # They load lazily, so mkdocstrings finds none by itself.
    listed = re.findall(r"^ +- (\w+)$", read(DOCS / "api" / "metrics.md"), re.MULTILINE)
    assert sorted(listed) == sorted(hr.metrics.__all__)


def test_examples_in_docstrings_are_shown_as_code():
    # Under "Example:", mkdocstrings takes ">>>" for three nested quotations.
    sources = (REPOSITORY / "src").rglob("*.py")
    assert [path for path in sources if re.search(r"^ *Example:$", read(path), re.MULTILINE)] == []


@pytest.mark.parametrize("name", ["README.md", "CONTRIBUTING.md", "examples/README.md"])
def test_links_outside_the_site_lead_somewhere(name):
    page = REPOSITORY / name
    targets = re.findall(r"\]\(([^)#:]+)[)#]", read(page))
    assert targets
    assert [target for target in targets if not (page.parent / target).exists()] == []
