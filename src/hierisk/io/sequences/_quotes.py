"""Token files whose quotation marks are tokens, and not quoting."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import polars as pl

from hierisk.io.source import Source, writing_temporary


@contextmanager
def properly_quoted(source: Source) -> Iterator[Source]:
    """The source, or a copy with the same lines in which its bare quotation marks are quoted."""
    text = source.text() if source.kind == "text" else ""
    gap = _gap(text) if '"' in text else None
    if gap is None or not _has_bare_quotes(text, gap):
        yield source
        return
    doubled = pl.Series([text.replace('"', '""')])
    quoted = doubled.str.replace_all(rf'[^{gap}\n]*"[^{gap}\n]*', '"${0}"').item()
    with writing_temporary():
        folder = tempfile.TemporaryDirectory(prefix="hierisk-")
    with folder as scratch:
        copy = Path(scratch, "quoted")
        with writing_temporary():
            copy.write_bytes(quoted.encode())
        yield replace(source, path=copy)


def _gap(text: str) -> str | None:
    """What parts the cells, if tabs or spaces do. Writers of CSV always quote."""
    last = text.rstrip().rpartition("\n")[2]
    if "\t" in last:
        return "\t"
    return " " if re.search(r"[^,; ] +[-+.\deE]+$", last[-200:]) else None


def _has_bare_quotes(text: str, gap: str) -> bool:
    well_quoted = rf'(?m){gap}"(?:[^"\n]|"")*"(?:{gap}|$)'
    rest = pl.Series([text])
    for _ in range(2):  # neighbouring cells share a gap, so one pass takes every other one
        rest = rest.str.replace_all(well_quoted, gap * 2)
    return bool(rest.str.contains(rf'{gap}"[^{gap}\n]*{gap}').item())
