"""The manual's examples run, and its lists are complete.

Each page runs from top to bottom in a scratch folder: every Python block, and every `hierisk` line
of a shell block that uses examples/. A block after `<!-- not run: REASON -->` is left out.
"""

import re
import shlex
import shutil
import signal
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from typer.main import get_command

import hierisk as hr
from hierisk.cli import app, main

REPOSITORY = Path(__file__).parents[1]
DOCS = REPOSITORY / "docs"
BLOCK = re.compile(
    r"(<!-- not run: [^>]+-->\s*)?(?:^```(\w*)\n(.*?)^```$|^ {4}(hierisk .*?)$)",
    re.MULTILINE | re.DOTALL,
)


def read(page):
    return page.read_text(encoding="utf-8")


def examples(page):
    """Python as a code object with the page's line numbers, and commands as lists of words."""
    text = read(page)
    for block in BLOCK.finditer(text):
        skipped, language, source, indented = block.groups()
        if skipped:
            continue
        if language == "python":
            yield compile("\n" * text.count("\n", 0, block.start(3)) + source, page, "exec")
        elif language == "sh" or indented:
            for line in (indented or source).replace("\\\n", "").splitlines():
                if line.startswith("hierisk ") and "examples/" in line:
                    yield shlex.split(line, comments=True)


PAGES = [REPOSITORY / "README.md", *sorted(DOCS.rglob("*.md"))]


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    shutil.copytree(REPOSITORY / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.mark.usefixtures("scratch")
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(examples(page))],
    ids=lambda page: page.relative_to(REPOSITORY).as_posix(),
)
def test_the_examples_run(page, monkeypatch):
    names = {"__name__": "__main__"}
    for example in examples(page):
        if isinstance(example, list):
            monkeypatch.setattr(sys, "argv", example)
            with pytest.raises(SystemExit) as stopped:
                main()
            assert stopped.value.code == 0, shlex.join(example)
        else:
            exec(example, names)


def test_every_command_is_listed():
    listed = re.findall(r"^\| \[`hierisk (\w+)`\]", read(DOCS / "command-line.md"), re.MULTILINE)
    assert set(listed) == set(get_command(app).commands)


def test_the_api_has_the_public_names_and_no_others():
    text = "".join(map(read, (DOCS / "api").glob("*.md")))
    assert set(re.findall(r"^::: hierisk\.(\S+)", text, re.MULTILINE)) == {
        *hr.__all__,
        "dask",
        "plot",
    }


@pytest.mark.parametrize("name", ["README.md", "CONTRIBUTING.md", "examples/README.md"])
def test_links_outside_the_site_lead_somewhere(name):
    page = REPOSITORY / name
    targets = re.findall(r"\]\(([^)#:]+)[)#]", read(page))
    assert targets
    assert [target for target in targets if not (page.parent / target).exists()] == []
