"""libsvm's sparse lines, as scikit-learn reads them: labels with commas, then index:value pairs."""

from __future__ import annotations

import io
import re
from bisect import bisect_left
from itertools import islice
from typing import Any

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from hierisk._core import limits
from hierisk.errors import HieriskError, Line, Option
from hierisk.io.datasets.table import DataFile
from hierisk.io.source import Source
from hierisk.io.tables import Block, Table

_ROW = re.compile(r"(?:[-+\d.,]+\s+)?(?:qid:\d+\s+)?(?:\d+:[-+.\deE]+(?:\s+|$))++")
# The Extreme Classification Repository begins with its numbers of rows, features and labels.
_SIZES = re.compile(r"(\d+) (\d+) \d+")
_LINES_TRIED = 20


def is_libsvm(source: Source) -> bool:
    """The first row that has a feature decides."""
    if source.kind != "text":
        return False
    lines = (line.partition("#")[0].strip() for line in islice(source.lines(), _LINES_TRIED))
    first = next((line for line in lines if not re.fullmatch(r"[-+\d, ]*", line)), "")
    return _ROW.fullmatch(first) is not None


def read_libsvm(source: Source, first_index: int | None) -> DataFile:
    """A feature is named by its index, and is 0 in a file that never has it."""
    source.check_size()
    numbered = enumerate(source.lines(), 1)
    rows = [(number, line) for number, line in numbered if line.partition("#")[0].strip()]
    sizes = _SIZES.fullmatch(rows[0][1].strip())
    places, lines = zip(*rows[bool(sizes) :], strict=True)

    def place(row: int) -> Line:
        return Line(source.name, places[row])

    try:
        values, labels = _load(lines)
    except (ValueError, OverflowError) as error:
        row = bisect_left(range(len(lines)), True, key=lambda at: _fails(lines[: at + 1]))
        cause = f" is not a line of libsvm, with labels and then rising index:value pairs ({error})"
        raise HieriskError(place(row), cause) from None
    if sizes and int(sizes[1]) != len(lines):
        raise HieriskError(f"{source.name} declares {sizes[1]} rows, but has {len(lines):,}")
    for row, own in enumerate(labels):
        if not all(label.is_integer() and abs(label) < 2**53 for label in own):
            raise HieriskError(place(row), f": labels must be whole numbers, not {own}")
    has_zero = bool((values.indices == 0).any())
    if has_zero and first_index == 1:
        raise HieriskError(f"{source.name} has the index 0, in spite of ", Option("first_index", 1))
    first = int(not (has_zero or sizes)) if first_index is None else first_index
    end = max(values.shape[1], int(sizes[2]) if sizes else 0)
    limits.FEATURES.check(end - first, source.name)
    parts = values.data, (values.indices - first).astype(np.int32), values.indptr.astype(np.int32)
    lists = pl.Series("labels", [list(map(int, own)) for own in labels], pl.List(pl.Int64))
    block = Block(lists.to_frame(), place, sparse=csr_array(parts, shape=(len(lines), end - first)))
    indices, table = range(first, end), Table.of(source.name, block)
    return DataFile(table, "labels", sparse_names=list(map(str, indices)), indices=indices)


def _load(lines: tuple[str, ...]) -> Any:
    from sklearn.datasets import load_svmlight_file  # slow to load

    data = io.BytesIO("\n".join(lines).encode())
    return load_svmlight_file(data, multilabel=True, zero_based=True)


def _fails(lines: tuple[str, ...]) -> bool:
    try:
        _load(lines)
    except (ValueError, OverflowError):
        return True
    return False
