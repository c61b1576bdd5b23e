"""Runs the manual's examples and records their results. Run this at each release, to freeze them:

    python -m tests.release.manual CHECKOUT tests/release/manuals/COMMIT

CHECKOUT is the release's source; the hierisk that Python imports must be the one in it. What this
writes is never edited afterwards.
"""

import ast
import contextlib
import csv
import io
import json
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
from scipy import sparse

import hierisk as hr
from hierisk.cli import main

BLOCK = re.compile(
    r"(<!-- not run: [^>]+-->\s*)?(?:^```(\w*)\n(.*?)^```$|^ {4}(hierisk .*?)$)",
    re.MULTILINE | re.DOTALL,
)
# The attributes by which a result is known. `method` is not one: its wording is free to change.
ATTRIBUTES = (
    *("labels", "risk", "optimal", "lower_bound", "nodes", "edges", "sizes", "order", "scores"),
    *("reasons", "value", "low", "high", "p_value"),
)
SOLVER = re.compile(r"(?<=proven optimal);.*")
# A model that may be retuned, and one whose random draws belong to scikit-learn.
UNPINNED = {"HierarchicalClassifier", "hierisk fit", "RandomForestClassifier"}


def pages(checkout):
    return [checkout / "README.md", *sorted((checkout / "docs").rglob("*.md"))]


def examples(page):
    """Python as a syntax tree with the page's line numbers, and commands as lists of words."""
    text = page.read_text(encoding="utf-8")
    for block in BLOCK.finditer(text):
        skipped, language, source, indented = block.groups()
        if skipped:
            continue
        if language == "python":
            yield ast.parse("\n" * text.count("\n", 0, block.start(3)) + source, page)
        elif language == "sh" or indented:
            for line in (indented or source).replace("\\\n", "").splitlines():
                if line.startswith("hierisk ") and "examples/" in line:
                    yield shlex.split(line, comments=True)


@contextlib.contextmanager
def workplace(data, folder):
    """Work in `folder`, with a copy of `data` as examples/."""
    shutil.copytree(data, Path(folder, "examples"))
    plt.switch_backend("agg")
    with contextlib.chdir(folder), mock.patch.dict("os.environ", COLUMNS="200"):
        yield
    plt.close("all")


def run_command(words):
    with mock.patch("sys.argv", words), mock.patch("signal.signal"):
        try:
            main()
        except SystemExit as stopped:
            if stopped.code:
                raise RuntimeError(f"{shlex.join(words)} failed") from None


def run_statement(source, names):
    """The value of an expression, or of each name that a statement assigns."""
    (statement,) = ast.parse(source).body
    if isinstance(statement, ast.Expr):
        return {"result": eval(source, names)}
    exec(source, names)
    targets = [node for each in getattr(statement, "targets", ()) for node in ast.walk(each)]
    return {node.id: names[node.id] for node in targets if isinstance(node, ast.Name)}


def plain(value):
    """A value as JSON holds it."""
    match value:
        case float():
            return float(f"{value:.10g}")
        case str() if value.startswith("<!DOCTYPE html>"):
            return "a web page"
        case None | bool() | int() | str():
            return value
        case np.ndarray() | np.generic():
            return plain(value.tolist())
        case sparse.sparray() | sparse.spmatrix():
            return plain(value.toarray())
        case set() | frozenset():
            return plain(sorted(value))
        case dict():
            return {str(key): plain(each) for key, each in value.items()}
        case tuple() if hasattr(value, "_asdict"):
            return plain(value._asdict())
        case list() | tuple():
            return [plain(each) for each in value]
        case pl.DataFrame():
            return {"columns": value.columns, "rows": plain(value.to_dicts())}
    return {name: plain(getattr(value, name)) for name in ATTRIBUTES if hasattr(value, name)}


def parsed(text):
    """Output as JSON, as JSON Lines, as a table, or else as lines."""
    lines = text.splitlines()
    with contextlib.suppress(ValueError):
        return plain(json.loads(text))
    with contextlib.suppress(ValueError):
        return [plain(json.loads(line)) for line in lines]
    for delimiter in "\t,":
        header, *rows = csv.reader(lines, delimiter=delimiter)
        named = len(header) > 1 and all(cell.isidentifier() for cell in header)
        if named and all(len(row) == len(header) for row in rows):
            return {"columns": header, "rows": [dict(zip(header, r, strict=True)) for r in rows]}
    return {"lines": [re.sub(" +", " ", SOLVER.sub("", line)).strip(" ") for line in lines]}


def contents(path):
    """Of a picture, a report or a model, only that it holds something."""
    if path.suffix in (".png", ".html", ".hierisk"):
        return path.stat().st_size > 0
    return parsed(path.read_text(encoding="utf-8"))


def files():
    return {path: path.stat().st_mtime_ns for path in Path().rglob("*") if path.is_file()}


def abridged(value):
    """A long list gives way to its length and some evenly spaced entries."""
    if isinstance(value, dict):
        return {key: each if key == "lines" else abridged(each) for key, each in value.items()}
    if isinstance(value, list) and len(value) > 40:
        return {"length": len(value), "sample": value[:: len(value) // 20]}
    return value


def outline(value, key=None):
    """The names, lengths and types in a result, without its numbers and labels."""
    if key in ("columns", "nodes"):
        return value
    if key == "lines":
        return [line.partition(" ")[0] for line in value]
    if isinstance(value, dict):
        return {key: outline(each, key) for key, each in value.items()}
    return {"length": len(value)} if isinstance(value, list) else type(value).__name__


def run(source, names, pinned):
    """What one command or statement gives, prints and writes."""
    before, values = files(), {}
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8")) as output:
        if source.startswith("hierisk "):
            run_command(shlex.split(source))
        else:
            values = run_statement(source, names)
    output.flush()
    written = sorted(path for path, time in files().items() if before.get(path) != time)
    results = {
        "values": plain(values),
        "printed": parsed(output.buffer.getvalue().decode()),
        "files": {path.as_posix(): contents(path) for path in written},
    }
    return {key: (abridged if pinned else outline)(each) for key, each in results.items() if each}


def steps(page):
    for example in examples(page):
        if isinstance(example, list):
            yield shlex.join(example)
        else:
            yield from map(ast.unparse, example.body)


def mentions(source, words):
    return any(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", source) for word in words)


def record(page):
    """Each step with its results. It is `pinned` unless it depends on something in UNPINNED."""
    names, unpinned = {"__name__": "__main__"}, set(UNPINNED)
    for source in steps(page):
        pinned = not mentions(re.sub(r"^[\w, ]+ = ", "", source), unpinned)
        results = run(source, names, pinned)
        made = {*results.get("values", ()), *results.get("files", ())} - {"result"}
        unpinned = unpinned - made if pinned else unpinned | made
        yield {"source": source, "pinned": pinned, "results": results}


def freeze(checkout, target):
    ignored = shutil.ignore_patterns("*.py", "*.md", "__pycache__")
    shutil.copytree(checkout / "examples", target / "examples", ignore=ignored)
    recorded = []
    for page in pages(checkout):
        with tempfile.TemporaryDirectory() as folder, workplace(target / "examples", folder):
            name = page.relative_to(checkout).as_posix()
            recorded += [json.dumps({"page": name} | step) + "\n" for step in record(page)]
    (target / "results.jsonl").write_text("".join(recorded), encoding="utf-8")


if __name__ == "__main__":
    checkout, target = (Path(argument).resolve() for argument in sys.argv[1:])
    if not Path(hr.__file__).is_relative_to(checkout):
        sys.exit(f"Python imports {hr.__file__}; set PYTHONPATH to {checkout / 'src'}")
    freeze(checkout, target)
