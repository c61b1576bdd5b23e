"""Arrays in .npy, .npz and safetensors files, and the class lists that name their columns."""

from __future__ import annotations

import os
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from tokenize import TokenError
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
import polars as pl
from safetensors import SafetensorError, safe_open
from scipy.sparse import csr_array, load_npz

from hierisk._core import limits
from hierisk._core.arrays import Array, Matrix, entry_rows, is_sparse
from hierisk._core.tensors import from_tensor
from hierisk._core.types import PathLike
from hierisk.errors import HieriskError, Option, Part, counted, listing, suggestion
from hierisk.io.decisions import under_ids
from hierisk.io.documents import json_opening, json_values
from hierisk.io.records import row_place
from hierisk.io.source import Source, open_source
from hierisk.io.tables import Block, Table, pair_table
from hierisk.pipeline import row_numbers
from hierisk.spaces.columns import Names, column_names

_BLOCK_CELLS = 2**22
_CLASSES = Option("classes")
_NAMES_OF_CLASSES = "classes", "columns"
_NAMES_OF_IDS = "ids", "id"
_DAMAGE = (
    ValueError,
    OSError,
    EOFError,
    OverflowError,
    SyntaxError,
    TokenError,
    BadZipFile,
    zlib.error,
    KeyError,
    TypeError,
    NotImplementedError,
)


class ArrayFile:
    """The arrays of one file, by name. Nothing in it is unpickled."""

    def __init__(self, source: Source) -> None:
        self._source = source

    def _is_fitting(self, name: str, dimensions: tuple[int, ...]) -> bool:
        """Whether an array has floats, in so many dimensions."""
        if self._source.kind != "safetensors":
            return (array := self.read(name)).dtype.kind == "f" and array.ndim in dimensions
        with self._reading(), safe_open(self._source.path, "numpy") as file:
            part = file.get_slice(name)
            return "F" in part.get_dtype() and len(part.get_shape()) in dimensions

    @cached_property
    def names(self) -> list[str]:
        if self._source.kind == "npy":
            return [""]
        with self._reading():
            if self._source.kind == "safetensors":
                with safe_open(self._source.path, "numpy") as file:
                    return list(file.keys())
            with np.load(self._source.path) as file:
                size = sum(member.file_size for member in file.zip.filelist)
                limits.FILE_BYTES.check(size, self._source.name)
                return list(file)

    def read(self, name: str) -> Array:
        with self._reading():
            if self._source.kind == "npy":
                # A map checks the shape against the file's size before any memory is taken.
                return np.load(self._source.path, mmap_mode="r")
            if self._source.kind == "npz":
                with np.load(self._source.path) as file:
                    return np.asarray(file[name])
            import ml_dtypes  # noqa: F401 (it teaches NumPy bfloat16)

            with safe_open(self._source.path, "numpy") as file:
                if (kind := file.get_slice(name).get_dtype()).startswith(("F8", "F6", "F4")):
                    cause = f"holds {kind}, which is not read; save it as float16 or float32"
                    raise HieriskError(f"{self._source.name} {cause}")
                return from_tensor(file.get_tensor(name))

    def numbers(self, name: str | None, dimensions: tuple[int, ...], *in_doubt: Part) -> Array:
        """The array of that name, or else the only one of floats with so many dimensions."""
        file = self._source.name
        if name is None:
            fitting = self.names
            if len(fitting) != 1:
                fitting = [each for each in fitting if self._is_fitting(each, dimensions)]
            if len(fitting) != 1:
                held = f"{file} holds {counted(len(self.names), 'array')}: {listing(self.names)}"
                raise HieriskError(f"{held}; ", *in_doubt)
            name = fitting[0]
        elif self._source.kind == "npy":
            raise HieriskError(f"{file} holds one array, so leave out ", Option("array"))
        elif name not in self.names:
            near = suggestion(name, self.names)
            raise HieriskError(f"{file} has no array {name!r}{near}; it has {listing(self.names)}")
        if (array := self.read(name)).dtype.kind not in "biuf":
            raise HieriskError(f"{file} holds {array.dtype}, not real numbers")
        return array

    def sparse(self) -> Matrix:
        """What `scipy.sparse.save_npz` wrote."""
        with self._reading():
            matrix = load_npz(self._source.path)
            limits.TABLE_CELLS.check(max(matrix.shape), self._source.name)
            if hasattr(matrix, "check_format"):
                matrix.check_format(full_check=True)
            return csr_array(matrix, dtype=np.float64)

    def texts(self, names: tuple[str, ...]) -> list[str] | None:
        """The first of these arrays that the file has, as a list of names."""
        name = next((name for name in names if name in self.names), None)
        if name is None or (array := self.read(name)).ndim != 1:
            return None
        return (
            np.strings.decode(array).tolist()
            if array.dtype.kind == "S"
            else array.astype(str).tolist()
        )

    @contextmanager
    def _reading(self) -> Iterator[None]:
        name = self._source.name
        try:
            yield
        except HieriskError:
            raise
        except (*_DAMAGE, MemoryError, SafetensorError, AttributeError) as error:
            if "object" in str(error).casefold():
                raise HieriskError(
                    f"{name} holds pickled objects, which are unsafe to load; save names as "
                    "strings, and sequences of different lengths as JSON Lines"
                ) from None
            raise HieriskError(f"{name}: the array is truncated or damaged ({error})") from None


def load_array(source: Source) -> Array:
    """The scores of a file, in memory, as floats."""
    array = ArrayFile(source).numbers(None, (2, 3), "save the scores in a file of their own")
    return np.array(array, dtype=np.float32 if array.dtype == np.float32 else np.float64)


class Classes(NamedTuple):
    names: list[str]
    are_exclusive: bool = False
    """Whether a model's config.json says that a row has one class, so its logits are a softmax."""
    are_shared: bool = False
    """Whether they serve another file too, so that the scores need not be an array."""


def read_classes(given: PathLike | Names | Classes) -> Classes:
    """From a file with one name a line, JSON such as a model's config.json, or a collection."""
    if isinstance(given, Classes):
        return given
    place: Part = _CLASSES
    if isinstance(given, str | os.PathLike):
        with open_source(given, whole=True) as source:
            place, given = source.name, _names_in(source)
    names = list(map(str, column_names(given, place)))
    if repeated := [name for name, uses in Counter(names).items() if uses > 1]:
        raise HieriskError(place, f" lists {listing(repeated)} more than once")
    kind = (given if isinstance(given, Mapping) else getattr(given, "__dict__", {})).get(
        "problem_type"
    )
    return Classes(names, kind == "single_label_classification")


def _names_in(source: Source) -> Any:
    if not json_opening(source):
        return [line.strip() for line in source.lines() if line.strip()]
    document, _ = next(json_values(source))
    if isinstance(document, Mapping) and not {"id2label", "label2id"} & set(document):
        sides = document.keys(), document.values()
        if not any(all(str(each).isdecimal() for each in side) for side in sides):
            raise HieriskError(f"{source.name} has no id2label or label2id, and is not one either")
    return document


def array_table(
    source: Source, array: str | None, classes: Classes | None, *, named: bool
) -> Table:
    """A dense matrix as a wide table, and SciPy's sparse one as a long table of its entries.

    With `named`, the columns must have names: `classes`, or an array of them in the file.
    """
    file, name = ArrayFile(source), source.name
    if array is None and {"format", "shape", "data"} <= set(file.names):
        values = file.sparse()
    else:
        values = file.numbers(array, (2,), "name the array of scores with ", Option("array"))
    if values.ndim != 2 or 0 in values.shape:
        cause = "but it must be (rows, classes), with at least one row"
        raise HieriskError(f"{name} has shape {values.shape}, {cause}")
    rows, columns = values.shape
    ids, names = (
        file.texts(_NAMES_OF_IDS),
        classes.names if classes else file.texts(_NAMES_OF_CLASSES),
    )
    for listed, count, noun in ((ids, rows, "row"), (names, columns, "column")):
        if listed is not None and len(listed) != count:
            raise HieriskError(
                f"{name} has {counted(count, noun)}, but there are {len(listed):,} "
                f"names for them: {listing(listed)}"
            )
    if named and names is None:
        raise HieriskError(
            f"{name} does not name its columns; give a list of the classes, or the model's "
            "config.json, as ",
            _CLASSES,
        )
    names = names or list(map(str, range(columns)))
    keys = row_numbers(rows) if ids is None else pl.Series("id", ids, pl.String)
    if is_sparse(values):
        return _entries(name, values, keys, names, numbered=ids is None)

    def load(_: object) -> Iterator[Block]:
        for start in range(0, rows, step := max(1, _BLOCK_CELLS // columns)):
            part = np.array(values[start : start + step], np.float64, order="C")
            cells = pl.DataFrame([keys[start : start + step], pl.Series("values", part)])
            share = (start + len(part)) / rows
            yield Block(cells, partial(row_place, name, start), share, is_packed=True)

    return Table(name, [["id", *names]], load=load, is_numbered=ids is None, layout="wide")


def _entries(file: str, values: Matrix, ids: pl.Series, names: list[str], numbered: bool) -> Table:
    labels = pl.Series(names, dtype=pl.String).gather(values.indices)
    rows = entry_rows(values)
    cells = under_ids(ids, rows, label=labels, score=values.data.astype(np.float64))
    return pair_table(file, cells, partial(row_place, file, 0), numbered)
