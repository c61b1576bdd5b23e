"""The code may be renamed and moved, but what stands in a file may not."""

import inspect
import json
import subprocess
import sys
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import hierisk as hr
from hierisk.store import kinds, moved
from hierisk.store.archive import read_archive, write_archive
from hierisk.store.model_file import DocumentReader, DocumentWriter
from tests.release.stored import cases

FILES = sorted(Path(cases.__file__).parent.rglob("*.hierisk"))
PLAIN_VALUES = {"array", "bytes", "csr", "date", "float", "hierarchy", "labels", "list", "mapping"}


def fields_by_tag(documents):
    found = {}

    def note(value):
        if isinstance(value.get("type"), str):
            found.setdefault(value["type"], set()).update(value.get("parts", ()))
        return value

    json.loads(json.dumps(documents), object_hook=note)
    return found


def run(program):
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_every_tag_and_field_of_the_release_is_still_in_the_table():
    released = fields_by_tag([read_archive(path)[0] for path in FILES])
    assert released.keys() >= PLAIN_VALUES
    assert len(released) == len(PLAIN_VALUES) + 58
    for tag in released.keys() - PLAIN_VALUES:
        assert released[tag] <= kinds.KINDS[tag].attributes().keys(), tag


def with_the_fields_of(then, now):
    """`now` without the fields and the parameters that have been added since `then`."""
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return list(map(with_the_fields_of, then, now))
    if not (isinstance(then, dict) and isinstance(now, dict)):
        return now
    if then.get("type") == "classifier":
        known = [name for name, _ in then["parts"]["parameters"]["parts"]["items"]]
        parameters = now["parts"]["parameters"]["parts"]
        parameters["items"] = [item for item in parameters["items"] if item[0] in known]
    return {key: with_the_fields_of(then[key], now[key]) for key in then if key in now}


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_file_of_the_release_is_written_again_with_all_that_it_held(path, tmp_path):
    hr.save_model(hr.load_model(path), tmp_path / "again")
    (document, arrays), (again, arrays_again) = map(read_archive, (path, tmp_path / "again"))
    assert with_the_fields_of(document, again) == document
    for array, array_again in zip(arrays, arrays_again, strict=True):
        np.testing.assert_array_equal(array_again, array, strict=True)


@pytest.mark.parametrize("tag", kinds.KINDS)
def test_no_setting_of_a_class_is_left_out_of_the_file(tag):
    kind = kinds.KINDS[tag]
    build = kind.load_class()
    if kind.adapter:
        build = import_module(f"hierisk.{kind.adapter}").put_together
    assert set(inspect.signature(build).parameters) == set(kind.attributes().values())


def test_renaming_a_class_and_its_field_leaves_the_file_alone(monkeypatch):
    @dataclass
    class Best:
        count: int

    document = DocumentWriter().write(hr.losses.TopK(3))
    monkeypatch.setattr(hr.losses, "Best", Best, raising=False)
    entry = kinds.Kind("losses:Best", "k", renamed={"k": "count"})
    monkeypatch.setitem(kinds.KINDS, "loss.top_k", entry)
    assert DocumentWriter().write(Best(3)) == document == {"type": "loss.top_k", "parts": {"k": 3}}
    assert DocumentReader([]).read(document) == Best(3)


def test_a_file_must_hold_a_model(tmp_path):
    write_archive(tmp_path / "m", DocumentWriter().write(hr.losses.TopK(3)), [])
    with pytest.raises(hr.HieriskError, match="holds no model"):
        hr.load_model(tmp_path / "m")


def test_the_store_loads_only_what_a_file_holds():
    program = """
import sys, hierisk as hr
print("hierisk.store" in sys.modules)
from hierisk.store.model_file import DocumentReader, DocumentWriter
writer = DocumentWriter()
value = hr.Hierarchy.from_paths(["a/b"]), hr.losses.Hamming(miss=2), hr.constraints.Size(1)
print(DocumentReader(writer.arrays).read(writer.write(value)) == value, "sklearn" in sys.modules)
"""
    assert run(program) == ["False", "True", "False"]


def test_only_the_moved_names_have_stand_ins():
    for module, names in moved.MOVED.items():
        assert all(inspect.isclass(getattr(import_module(module), name)) for name in names)
        assert not hasattr(import_module(module), "Other")
    with pytest.raises(ModuleNotFoundError):
        import_module("hierisk.estimators.chain.other")
