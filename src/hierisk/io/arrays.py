"""Arrays in .npy, .npz and safetensors files, and the class lists that name their columns."""

from __future__ import annotations

import os
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from tokenize import TokenError
from typing import Any
from zipfile import BadZipFile

import numpy as np
import polars as pl
from safetensors import SafetensorError, safe_open

from hierisk._core import limits
from hierisk._core.arrays import Array
from hierisk._core.tensors import from_tensor
from hierisk._core.types import PathLike
from hierisk.errors import HieriskError, Option, Part, counted, listing, suggestion
from hierisk.io.json_lines import json_values
from hierisk.io.source import Notes, Source, open_source
from hierisk.io.tables import Block, Table, Types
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
)


class ArrayFile:
    """The arrays of one file, by name. Nothing in it is unpickled."""

    def __init__(self, source: Source) -> None:
        self._source = source

    @cached_property
    def _shapes(self) -> dict[str, tuple[int, ...]]:
        """Of the arrays that may hold scores."""
        with self._reading():
            if self._source.kind == "safetensors":
                with safe_open(self._source.path, "numpy") as file:
                    slices = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
                    floats = [n for n, each in slices.items() if "F" in each.get_dtype()]
                    return {name: tuple(slices[name].get_shape()) for name in floats}
            arrays = {name: self.read(name) for name in self.names}
        return {name: array.shape for name, array in arrays.items() if array.dtype.kind == "f"}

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
                return from_tensor(file.get_tensor(name))

    def numbers(self, name: str | None, dimensions: tuple[int, ...], *in_doubt: Part) -> Array:
        """The array of that name, or else the only one of floats with so many dimensions."""
        file = self._source.name
        if name is None:
            fitting = self.names
            if len(fitting) != 1:
                fitting = [each for each, shape in self._shapes.items() if len(shape) in dimensions]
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


def read_classes(given: PathLike | Names, note: Notes) -> list[str]:
    """From a file with one name a line, JSON such as a model's config.json, or a collection."""
    place: Part = _CLASSES
    if isinstance(given, str | os.PathLike):
        with open_source(given, whole=True, note=note) as source:
            place, given = source.name, _names_in(source)
    names = list(map(str, column_names(given, place)))
    if repeated := [name for name, uses in Counter(names).items() if uses > 1]:
        raise HieriskError(place, f" lists {listing(repeated)} more than once")
    return names


def _names_in(source: Source) -> Any:
    if not source.start().startswith(("{", '["', "[\n")) and source.start().strip() != "[":
        return [line.strip() for line in source.lines() if line.strip()]
    document, _ = next(json_values(source))
    if isinstance(document, Mapping) and not {"id2label", "label2id"} & set(document):
        sides = document.keys(), document.values()
        if not any(all(str(each).isdecimal() for each in side) for side in sides):
            raise HieriskError(f"{source.name} has no id2label or label2id, and is not one either")
    return document


class ArrayTable(Table):
    """A matrix of scores as a wide table. Ids, if the file has them, are its first column."""

    separator = None

    def __init__(self, source: Source, array: str | None, classes: list[str] | None) -> None:
        file, self.name = ArrayFile(source), source.name
        self.values = file.numbers(array, (2,), "name that of the scores with ", Option("array"))
        if self.values.ndim != 2 or not self.values.size:
            raise HieriskError(
                f"{self.name} has shape {self.values.shape}, but scores are (rows, classes), "
                "with at least one row"
            )
        rows, columns = self.values.shape
        self.ids, names = file.texts(_NAMES_OF_IDS), classes or file.texts(_NAMES_OF_CLASSES)
        for listed, count, noun in ((self.ids, rows, "row"), (names, columns, "column")):
            if listed is not None and len(listed) != count:
                raise HieriskError(
                    f"{self.name} has {counted(count, noun)}, but there are {len(listed):,} "
                    f"names for them: {listing(listed)}"
                )
        self.is_named = names is not None
        self.head = [["id"] * (self.ids is not None) + (names or list(map(str, range(columns))))]
        self.width = len(self.head[0])

    def blocks(self, header: bool) -> Iterator[Block]:
        step = max(1, _BLOCK_CELLS // self.width)
        for start in range(0, len(self.values), step):
            yield _ArrayBlock(self, slice(start, min(start + step, len(self.values))))


@dataclass(frozen=True)
class _ArrayBlock:
    table: ArrayTable
    rows: slice

    @property
    def share(self) -> float:
        return self.rows.stop / len(self.table.values)

    def text(self) -> pl.DataFrame:
        return self.typed({}).cast(pl.String)

    def typed(self, types: Types) -> pl.DataFrame:
        values, ids = np.array(self.table.values[self.rows], np.float64, order="F"), self.table.ids
        names = list(map(str, range(self.table.width)))
        frame = pl.from_numpy(values, names[ids is not None :], orient="row")
        return frame if ids is None else frame.insert_column(0, pl.Series("0", ids[self.rows]))

    def place(self, row: int) -> Part:
        return f"{self.table.name}, row {self.rows.start + row + 1}"
