"""Scores for each position of each sequence: token tables, JSON Lines and NumPy arrays."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

from hierisk.io.sequences._json_lines import is_json, read_json_lines
from hierisk.io.sequences._npy import read_array
from hierisk.io.sequences._table import open_token_table
from hierisk.io.sequences._types import Request, Sequences
from hierisk.io.source import open_source

__all__ = ["Request", "Sequences", "read_sequences"]


@contextmanager
def read_sequences(path: str | os.PathLike[str], request: Request) -> Iterator[Sequences]:
    """Read a whole file. It stays open, so that a later error can name its line."""
    with open_source(path, whole=True, arrays=True, note=request.note) as source:
        if source.kind == "npy":
            yield read_array(source, request)
        elif is_json(source):
            yield read_json_lines(source, request)
        else:
            with open_token_table(source, request) as sequences:
                yield sequences
