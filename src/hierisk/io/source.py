"""Any input, however it was saved, as a local file of plain UTF-8 text or of Parquet."""

from __future__ import annotations

import codecs
import gzip
import os
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

from hierisk._core import limits
from hierisk.errors import HieriskError

Notes = Callable[[str], None]
"""Takes one sentence about something that a reader dropped, merged or remapped."""

_CHUNK_BYTES = 2**20
_CACHED_BYTES = 2**18
_WIDEST_CHARACTER_BYTES = 4
_GZIP, _ZIP, _PARQUET, _NPY = b"\x1f\x8b", b"PK\x03\x04", b"PAR1", b"\x93NUMPY"
_UNSUPPORTED = {
    b"\xd0\xcf\x11\xe0": "an old or encrypted Excel workbook; save it as xlsx or CSV",
    _NPY: "a NumPy array; save it as CSV or Parquet, with column names",
    b"\xfd7zXZ": "compressed with xz; unpack it, or use gzip",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it, or use gzip",
    b"BZh91AY": "compressed with bzip2; unpack it, or use gzip",
}
# UTF-32 comes first because its little-endian mark begins with that of UTF-16.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def no_notes(message: str) -> None:
    """The `Notes` of a caller that has nobody to tell."""


@dataclass(frozen=True)
class Source:
    """An open input. `name` is for messages; `path` lasts until `open_source` exits."""

    name: str
    path: Path
    kind: Literal["text", "parquet", "npy"]
    packing: tuple[str, ...] = ()
    """What was undone to reach the content, such as gzip or xlsx."""
    encoding: str | None = None
    """That of the original, if it was text."""

    def __fspath__(self) -> str:
        """An open input can stand for its file, so standard input too can be read twice."""
        return self.name

    def text(self) -> str:
        """The whole text, with every line ending as a newline."""
        self._require_text()
        return self.path.read_text(encoding="utf-8")

    def lines(self) -> Iterator[str]:
        """Every line, empty ones too, without its ending."""
        self._require_text()
        with self.path.open(encoding="utf-8") as file:
            for line in file:
                yield line.removesuffix("\n")

    def start(self) -> str:
        """The first line that is not blank, without its indent."""
        return next(filter(str.strip, self.lines()), "").lstrip()

    def _require_text(self) -> None:
        if self.kind != "text":
            raise HieriskError(f"{self.name} is a Parquet file, where text was expected")


@contextmanager
def open_source(
    path: str | os.PathLike[str],
    *,
    whole: bool = False,
    arrays: bool = False,
    note: Notes = no_notes,
) -> Iterator[Source]:
    """Open a file, or standard input for "-". Its content tells the format, never its name.

    A caller that will hold all of it in memory passes `whole`, which limits its unpacked size.
    One that can read a .npy file passes `arrays`.
    """
    if isinstance(path, Source):
        if whole:
            limits.FILE_BYTES.check(path.path.stat().st_size, path.name)
        yield path
        return
    name = "standard input" if path == "-" else os.fspath(path)
    with writing_temporary():
        folder = tempfile.TemporaryDirectory(prefix="hierisk-")
    with folder as scratch:
        opener = _Opener(name, Path(scratch), whole, arrays, note)
        try:
            source = opener.open(None if path == "-" else Path(path))
        except FileNotFoundError:
            raise HieriskError(f"{name}: no such file") from None
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise HieriskError(f"{name}: the gzip data is truncated or damaged") from None
        except OSError as error:
            raise HieriskError(f"{name} cannot be read: {error.strerror or error}") from None
        yield source


@contextmanager
def writing_temporary() -> Iterator[None]:
    """Blame a failure on the temporary folder, and not on the input that is being copied."""
    try:
        yield
    except OSError as error:
        raise HieriskError(
            f"cannot write a temporary file ({error.strerror or error}); "
            "set TMPDIR to another folder"
        ) from None


@dataclass(frozen=True)
class _Opener:
    """The steps from an input to a `Source`. A step that changes the bytes writes a copy."""

    name: str
    scratch: Path
    whole: bool
    arrays: bool
    note: Notes
    packing: list[str] = field(default_factory=list)

    def open(self, path: Path | None) -> Source:
        path = self._seekable(path)
        if _start(path).startswith(_GZIP):
            with gzip.open(path) as file:
                path = self._save(file.read, "unpacked")
            self.packing.append("gzip")
        self._check_size(path.stat().st_size)
        start = _start(path)
        if start.startswith(_PARQUET) and b"\0" in start:
            return Source(self.name, path, "parquet", tuple(self.packing))
        if self.arrays and start.startswith(_NPY):
            return Source(self.name, path, "npy", tuple(self.packing))
        for magic, advice in _UNSUPPORTED.items():
            if start.startswith(magic):
                raise HieriskError(f"{self.name} is {advice}")
        if start.startswith(_ZIP):
            path, encoding = self._from_workbook(path), None
            self.packing.append("xlsx")
        elif _is_plain_ascii(path):
            return Source(self.name, path, "text", tuple(self.packing), "utf-8")
        else:
            encoding = _wide_or_marked_encoding(start) or self._narrow_encoding(path)
            path = self._as_utf8(path, encoding)
        self._check_lines(path)
        return Source(self.name, path, "text", tuple(self.packing), encoding)

    def _seekable(self, path: Path | None) -> Path:
        if path is None:
            return self._save(sys.stdin.buffer.read, "piped")
        if path.is_dir():
            raise HieriskError(f"{self.name} is a directory, not a file")
        if path.is_file():
            return path
        with path.open("rb") as pipe:
            return self._save(pipe.read, "piped")

    def _save(self, read: Callable[[int], bytes], stage: str) -> Path:
        copy, unbroken = self.scratch / stage, 0
        while True:
            chunk = read(_CHUNK_BYTES)
            unbroken = 0 if b"\n" in chunk or b"\r" in chunk else unbroken + len(chunk)
            with writing_temporary(), copy.open("ab") as file:
                file.write(chunk)
                self._check_size(file.tell())
            if not chunk:
                return copy
            self._check_endless(copy, unbroken)

    def _check_endless(self, copy: Path, unbroken: int) -> None:
        """Lines are measured once they are UTF-8, but one with no end would fill the disk first."""
        too_long = unbroken > _WIDEST_CHARACTER_BYTES * limits.LINE_BYTES.value
        if too_long and not _start(copy).startswith((_GZIP, _ZIP, _PARQUET, _NPY)):
            raise limits.LINE_BYTES.exceeded(self._place(copy, copy.stat().st_size))

    def _check_size(self, size: int) -> None:
        if self.whole:
            limits.FILE_BYTES.check(size, self.name)

    def _from_workbook(self, path: Path) -> Path:
        from hierisk.io._workbook import write_first_sheet

        copy = self.scratch / "sheet"
        with writing_temporary():
            write_first_sheet(path, copy, self.name, self.note)
        return copy

    def _as_utf8(self, path: Path, encoding: str) -> Path:
        old_mac = b"\r" in _start(path) and not any(b"\n" in chunk for chunk in _chunks(path))
        if encoding == "utf-8" and not old_mac:
            return path
        try:
            with path.open(encoding=encoding, newline=None if old_mac else "") as original:
                return self._save(lambda size: original.read(size).encode(), "decoded")
        except UnicodeError:
            raise HieriskError(
                f"{self.name} is truncated, or is not text in UTF-8, UTF-16 or Windows-1252"
            ) from None

    def _narrow_encoding(self, path: Path) -> str:
        decoder = codecs.getincrementaldecoder("utf-8")()
        offset, seen_utf8 = 0, False
        try:
            for chunk in _chunks(path):
                if not chunk.isascii() or decoder.getstate()[0]:
                    seen_utf8 |= not decoder.decode(chunk).isascii()
                offset += len(chunk)
            decoder.decode(b"", final=True)
        except UnicodeDecodeError as error:
            # Valid multi-byte UTF-8 hardly arises by chance, and Windows-1252 would garble it.
            if b"\0" not in error.object and (
                seen_utf8 or not error.object[: error.start].isascii()
            ):
                raise HieriskError(
                    f"{self._place(path, offset + error.start)}: the text is UTF-8 up to here, "
                    "then truncated or in another encoding"
                ) from None
            return "cp1252"
        return "utf-8"

    def _check_lines(self, path: Path) -> None:
        limit = limits.LINE_BYTES.value
        offset, line_start, blank = 0, 0, True
        # No chunk is longer than the limit, so only a line that spans chunks can pass it.
        for chunk in _chunks(path, min(limit, _CHUNK_BYTES)):
            if b"\0" in chunk:
                place = self._place(path, offset + chunk.index(b"\0"))
                raise HieriskError(f"{place}: this is binary data, not text")
            first_end = chunk.find(b"\n")
            if offset + (len(chunk) if first_end < 0 else first_end) - line_start > limit:
                raise limits.LINE_BYTES.exceeded(self._place(path, line_start))
            if first_end >= 0:
                line_start = offset + chunk.rindex(b"\n") + 1
            offset += len(chunk)
            blank = blank and chunk.isspace()
        if blank:
            raise HieriskError(f"{self.name} is empty")

    def _place(self, path: Path, offset: int) -> str:
        return f"{self.name}, line {line_at(path, offset)}"


def line_at(path: Path, offset: int) -> int:
    """The number, from 1, of the line that holds the byte at `offset`."""
    line = 1
    for chunk in _chunks(path):
        line += chunk.count(b"\n", 0, offset)
        offset -= len(chunk)
        if offset <= 0:
            break
    return line


def _chunks(path: Path, size: int = _CHUNK_BYTES) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(partial(file.read, size), b"")


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_CHUNK_BYTES)


def _is_plain_ascii(path: Path) -> bool:
    """Whether one pass shows a file to be ASCII in lines well under the limit, as most are."""
    size, blank = min(_CACHED_BYTES, limits.LINE_BYTES.value // 2), True
    for chunk in _chunks(path, size):
        ends_a_line = b"\n" in chunk or (len(chunk) < size and not blank)
        if not (ends_a_line and chunk.isascii()) or b"\0" in chunk:
            return False
        blank = blank and chunk.isspace()
    return not blank


def _wide_or_marked_encoding(start: bytes) -> str | None:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if start.startswith(mark):
            return encoding
    # Unmarked UTF-16 shows by the zero that is half of every ASCII character.
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 4 and min(even, odd) <= len(start) / 100:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None
