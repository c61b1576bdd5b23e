"""numba's cache: it never serves stale code, and a damaged one only costs a compilation."""

import ast
import errno
import importlib.util
import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numba
import pytest

import hierisk

SOURCE = """
from hierisk._core.jit import kernel

@kernel
def first(pair):
    return pair.one + {}
"""
PAIR = "from collections import namedtuple\nPair = namedtuple('Pair', 'one other')"
compiling = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="nothing is compiled")


def borrowed(source):
    """For each kernel, the names in its body that come from another file of the package."""
    tree = ast.parse(source)
    origins = {
        alias.asname or alias.name: node.module
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module.startswith("hierisk")
        for alias in node.names
        if alias.name not in ("lowest_bit", "ordered_sum")  # which never change
    }
    return {
        function.name: origins.keys()
        & {node.id for line in function.body for node in ast.walk(line) if type(node) is ast.Name}
        for function in ast.walk(tree)
        if isinstance(function, ast.FunctionDef)
        and any(origins.get(ast.unparse(d)) == "hierisk._core.jit" for d in function.decorator_list)
    }


def test_no_kernel_uses_another_file():
    assert borrowed("from hierisk.x import N\n" + SOURCE.format("N")) == {"first": {"N"}}
    found = {
        f"{path.name}:{name}": names
        for path in Path(hierisk.__file__).parent.rglob("*.py")
        for name, names in borrowed(path.read_text(encoding="utf-8")).items()
    }
    assert len(found) > 40
    assert {name: names for name, names in found.items() if names} == {}


@pytest.fixture
def run(tmp_path, monkeypatch, request):
    """Imports a kernel afresh and calls it; gives the result and whether the cache served it."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    tmp_path = request.getfixturevalue("image") if "image" in request.fixturenames else tmp_path
    (tmp_path / "sample.py").write_text(SOURCE.format(1))
    for home in ("old_home", "new_home"):
        (tmp_path / f"{home}.py").write_text(PAIR)

    def load(name):
        spec = importlib.util.spec_from_file_location(name, tmp_path / f"{name}.py")
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    def run(home="old_home"):
        first = load("sample").first
        return first(load(home).Pair(1, 2)), bool(first.stats.cache_hits)

    yield run
    for name in ("sample", "old_home", "new_home"):
        sys.modules.pop(name, None)


@compiling
@pytest.mark.parametrize("ending", ["nbi", "nbc"])
@pytest.mark.parametrize("size", [0, 40])
def test_a_damaged_file_is_replaced(run, tmp_path, ending, size):
    assert run() == (2, False)
    (file,) = tmp_path.rglob(f"*.{ending}")
    file.write_bytes(file.read_bytes()[:size])
    assert [run(), run()] == [(2, False), (2, True)]


@compiling
def test_a_cache_that_names_a_moved_module_is_replaced(run):
    run()
    del sys.modules["old_home"]
    assert [run("new_home"), run("new_home")] == [(2, False), (2, True)]


@compiling
@pytest.mark.parametrize("ending", ["nbi", "nbc"])
def test_a_file_that_cannot_be_written_leaves_no_stale_code(run, tmp_path, monkeypatch, ending):
    run()
    (tmp_path / "sample.py").write_text(SOURCE.format(10))
    replace = os.replace

    def full(source, target):
        if str(target).endswith(ending):
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(source, target)

    monkeypatch.setattr(os, "replace", full)
    assert [run(), run()] == [(11, False), (11, False)]


with_modes = pytest.mark.skipif(os.name != "posix", reason="needs owners and modes")
NOBODY = 65534


@pytest.fixture
def image(monkeypatch):
    """A folder that other users can read, and the only place for a cache."""
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o755)
        (folder / "closed").touch()
        for variable in ("HOME", "XDG_CACHE_HOME"):
            monkeypatch.setenv(variable, str(folder / "closed"))
        yield folder


@contextmanager
def read_only(folder):
    """Modes do not bind root, who therefore becomes another user."""
    user = os.geteuid()
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o555)
    os.seteuid(user or NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)


@compiling
@with_modes
@pytest.mark.parametrize("is_named", [False, True])
def test_a_read_only_cache_is_used_whatever_the_dates(run, image, monkeypatch, is_named):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(image / "cache") if is_named else "")
    assert run() == (2, False)
    os.utime(image / "sample.py", (1, 1))
    with read_only(image):
        assert run() == (2, True)
        assert sys.modules["sample"].first._cache.cache_path is None


@compiling
@with_modes
def test_a_kernel_runs_where_no_cache_can_be_written(run, image):
    run()
    (image / "sample.py").write_text(SOURCE.format(10))
    with read_only(image):
        assert [run(), run()] == [(11, False), (11, False)]


@compiling
@with_modes
@pytest.mark.parametrize("fault", ["anyone may write", "a stranger made it", "a stranger's link"])
def test_a_cache_that_others_could_have_filled_is_not_loaded(run, image, monkeypatch, fault):
    if "stranger" in fault and os.geteuid():
        pytest.skip("only root can give a folder away")
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(image / "shared"))
    run()
    (image / "shared").chmod(0o1777)
    assert run() == (2, True)
    (folder,) = (image / "shared").iterdir()
    if fault == "anyone may write":
        folder.chmod(0o777)
    else:
        if "link" in fault:
            folder.symlink_to(folder.rename(image / "elsewhere"))
        os.lchown(folder, NOBODY, NOBODY)
    assert run() == (2, False)
