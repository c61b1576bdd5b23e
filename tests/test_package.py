"""The package as a whole: what it loads, how its parts depend on each other, its docstrings."""

import ast
import doctest
import inspect
import pkgutil
import subprocess
import sys
from collections import defaultdict
from importlib import import_module
from pathlib import Path

import grimp
import networkx as nx
import pytest

import hierisk as hr
from tests.release.manual import workplace
from tests.release.surface import named, public_names

REPOSITORY = Path(__file__).parents[1]
SOURCE = Path(hr.__file__).parent
# Every layer may use _core. Python, IPython and Dask document the rest, despite their spelling.
SHARED = {"_core", "_asdict", "_fields", "_make", "_replace", "_getframe", "_repr_html_", "_meta"}
# numba has no public switch for a kernel's reference counting, nor a public hold on its cache.
EXCUSED = {
    "_core/jit.py": {"_nrt"},
    "_core/kernel_cache.py": {"_cache_file", "_index_key", "_load_index", "_locator_classes"},
}


def test_importing_loads_no_heavy_library():
    code = "import sys, hierisk; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "hierisk" in loaded
    assert not loaded & {"numba", "polars", "scipy", "sklearn"}


@pytest.mark.parametrize("name", hr.__all__)
def test_every_public_name_loads(name):
    assert getattr(hr, name).__doc__


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="decoed"):
        _ = hr.decoed


def test_errors_are_value_errors():
    assert issubclass(hr.HieriskError, ValueError)


def test_no_imports_run_in_a_circle():
    """Imports inside functions count; those that only a type checker follows do not."""
    graph = grimp.build_graph("hierisk", exclude_type_checking_imports=True, cache_dir=None)
    imports = nx.DiGraph({m: graph.find_modules_directly_imported_by(m) for m in graph.modules})
    assert imports.has_edge("hierisk.__main__", "hierisk.cli")
    circles = [sorted(group) for group in nx.strongly_connected_components(imports)]
    assert [group for group in circles if len(group) > 1] == []


def names_defined(tree):
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                yield name
            case ast.Name(id=name, ctx=ast.Store()):
                yield name
            case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
                yield name


def foreign_names(node, package, defined):
    """The names that one piece of syntax takes from outside its package."""
    match node:
        case ast.Import(names=aliases):
            paths = [alias.name for alias in aliases]
        case ast.ImportFrom(module=module, names=aliases, level=0):
            paths = [f"{module}.{alias.name}" for alias in aliases]
        case (
            ast.Attribute(attr=name)
            | ast.keyword(arg=str(name))
            | ast.Call(func=ast.Name(id="getattr" | "hasattr"), args=[_, ast.Constant(name), *_])
        ):
            return {name} - defined
        case _:
            return set()
    outside = [path for path in paths if not f"{path}.".startswith(f"hierisk.{package}.")]
    return {name for path in outside for name in path.split(".")}


def trespasses(package, sources):
    """Where a package's files use an underscore module, name or attribute that is not their own."""
    trees = {file: ast.parse(source) for file, source in sources.items()}
    defined = {name for tree in trees.values() for name in names_defined(tree)}
    return [
        f"{file}:{node.lineno} {name}"
        for file, tree in trees.items()
        for node in ast.walk(tree)
        for name in foreign_names(node, package, defined) - SHARED - EXCUSED.get(file, set())
        if name.startswith("_") and not name.endswith("__")
    ]


def test_underscore_names_stay_in_their_package():
    packages = defaultdict(dict)
    for path in sorted(SOURCE.rglob("*.py")):
        file = path.relative_to(SOURCE)
        packages[file.parts[0].removesuffix(".py")][file.as_posix()] = path.read_text(
            encoding="utf-8"
        )
    found = [each for package in packages.items() for each in trespasses(*package)]
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    ("source", "count"),
    [
        ("from hierisk.io._text import _lines; from hierisk._core.jit import kernel", 0),
        ("self._rows = 1; other._rows; row._asdict(); row.__doc__", 0),
        ("from hierisk.metrics._cells import Cells", 1),
        ("from hierisk.metrics import _cells", 1),
        ("import sklearn.utils._tags", 1),
        ("decision._origin; Decision(_origin=1); getattr(decision, '_origin', None)", 3),
    ],
)
def test_a_trespass_is_noticed(source, count):
    assert len(trespasses("io", {"file": source})) == count


def docstrings_with_examples():
    for module in pkgutil.walk_packages(hr.__path__, "hierisk."):
        if module.name != "hierisk.__main__":
            # With no globals, an example must import what it uses, as its reader must.
            found = doctest.DocTestFinder().find(import_module(module.name), globs={})
            yield from (docstring for docstring in found if docstring.examples)


@pytest.mark.parametrize("docstring", list(docstrings_with_examples()), ids=lambda each: each.name)
def test_an_example_gives_what_its_docstring_shows(docstring, tmp_path):
    report = []
    runner = doctest.DocTestRunner(
        verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    )
    with workplace(REPOSITORY / "examples", tmp_path):
        runner.run(docstring, out=report.append)
    assert not runner.failures, "".join(report)


def test_every_public_function_has_an_example():
    functions = [name for name in public_names(REPOSITORY) if inspect.isfunction(named(name))]
    assert "decode" in functions
    lacking = [name for name in functions if ">>> " not in (named(name).__doc__ or "")]
    assert not lacking, ", ".join(lacking)
