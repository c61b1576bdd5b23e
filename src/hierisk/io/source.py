"""Any input, however it was saved, as a local file of plain UTF-8 text or of a binary format."""

from __future__ import annotations

import codecs
import gzip
import os
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Literal, Self, get_args

from hierisk._core import limits
from hierisk.errors import HieriskError, Line, Option, warn

LINE_BLOCK_BYTES = 8 * 2**20
_CHUNK_BYTES = 2**20
_START_CHARACTERS = 2**16
_WIDEST_CHARACTER_BYTES = 4
_GZIP, _ZIP, _PARQUET, _NPY = b"\x1f\x8b", b"PK\x03\x04", b"PAR1", b"\x93NUMPY"
_BINARY_KINDS = {
    "parquet": "a Parquet file",
    "xlsx": "a workbook or a zip archive",
    "npy": "a NumPy array",
    "npz": "an archive of NumPy arrays",
    "safetensors": "a safetensors file",
}
# Given every encoding to choose from, chardet misreads short files.
_DETECTED = ("utf-8", "utf-8-sig", "utf-16", "cp1252")

ArrayKind = Literal["npy", "npz", "safetensors"]
Kind = Literal["text", "parquet", "xlsx"] | ArrayKind

_ENCODING_OPTION = Option("encoding", python="encoding=")
_BINARY = (
    ": this is binary data. hierisk reads text, Parquet, xlsx, .npy, .npz and safetensors, plain "
    "or in gzip; if this is text, name its encoding with ",
    _ENCODING_OPTION,
)


class InputFile(str):
    """A path that carries the encoding which the caller named for it."""

    encoding: str | None

    def __new__(cls, path: str | os.PathLike[str], encoding: str | None = None) -> Self:
        file = super().__new__(cls, os.fspath(path))
        file.encoding = None if encoding is None else _codec(encoding)
        return file


def _codec(name: str) -> str:
    try:
        "a".encode(name)  # the codecs that are not for text, such as hex, fail here
    except (LookupError, TypeError, ValueError):
        raise HieriskError(
            Option("encoding"), f" must name a text encoding, such as utf-8 or cp1251, not {name!r}"
        ) from None
    return codecs.lookup(name).name


@dataclass(frozen=True)
class Lines:
    """Consecutive lines of a text file."""

    data: bytes
    first: int
    """The number of the first, from 1."""
    share: float
    """How much of the file has been read once these have."""

    def split(self) -> list[str]:
        return self.data.decode().split("\n")


@dataclass(frozen=True)
class Source:
    """An open input. `name` is for messages; `path` lasts until `open_source` exits."""

    name: str
    path: Path
    kind: Kind
    is_gzip: bool = False
    encoding: str | None = None
    """The encoding of the original, if it was text."""

    def __fspath__(self) -> str:
        """An open input can stand for its file, so standard input too can be read twice."""
        return self.name

    @property
    def holds_arrays(self) -> bool:
        return self.kind in get_args(ArrayKind)

    @property
    def suffix(self) -> str:
        return Path(self.name.lower().removesuffix(".gz")).suffix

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

    def line_blocks(self) -> Iterator[Lines]:
        """Runs of whole lines of bounded size."""
        self._require_text()
        size, first = self.path.stat().st_size, 1
        with self.path.open("rb") as file:
            while data := file.read(LINE_BLOCK_BYTES) + file.readline():
                yield Lines(data, first, file.tell() / size)
                first += data.count(b"\n")

    @cached_property
    def start(self) -> str:
        """The beginning of the text, where a format has its signature. It is empty for others."""
        if self.kind != "text":
            return ""
        with self.path.open(encoding="utf-8") as file:
            return file.read(_START_CHARACTERS).lstrip()

    @property
    def first_line(self) -> str:
        return self.start.partition("\n")[0].rstrip()

    def check_size(self) -> None:
        """For a reader that is about to hold the whole file in memory."""
        limits.FILE_BYTES.check(self.path.stat().st_size, self.name)

    def _require_text(self) -> None:
        if self.kind != "text":
            raise HieriskError(
                f"{self.name} is {_BINARY_KINDS[self.kind]}, where text was expected"
            )


@contextmanager
def open_source(
    path: str | os.PathLike[str], *, whole: bool = False, arrays: bool = False
) -> Iterator[Source]:
    """Open a file, or standard input for "-". An `InputFile` names the encoding of its text.

    A caller that will hold all of it in memory passes `whole`, which limits its unpacked size.
    One that can read files of arrays passes `arrays`.
    """
    if isinstance(path, Source):
        if whole:
            path.check_size()
        yield path
        return
    encoding = path.encoding if isinstance(path, InputFile) else None
    name = "standard input" if path == "-" else os.fspath(path)
    with scratch_folder() as scratch:
        opener = _Opener(name, Path(scratch), whole, encoding)
        try:
            source = opener.open(None if path == "-" else Path(path))
        except FileNotFoundError:
            raise HieriskError(f"{name}: no such file") from None
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise HieriskError(f"{name}: the gzip data is truncated or damaged") from None
        except OSError as error:
            raise HieriskError(f"{name} cannot be read: {error.strerror or error}") from None
        if source.holds_arrays and not arrays:
            raise HieriskError(
                f"{name} is {_BINARY_KINDS[source.kind]}; save it as CSV or Parquet, "
                "with column names"
            )
        yield source


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    with writing_temporary():
        return tempfile.TemporaryDirectory(prefix="hierisk-")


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
    encoding: str | None

    def open(self, path: Path | None) -> Source:
        path = self._seekable(path)
        if is_gzip := _start(path).startswith(_GZIP):
            with gzip.open(path) as file:
                path = self._save(file.read, "unpacked")
        self._check_size(path.stat().st_size)
        if (kind := _kind(path)) != "text":
            return Source(self.name, path, kind, is_gzip)
        encoding = self.encoding or _detected_encoding(path)
        path = self._as_utf8(path, encoding or "utf-8", is_ascii=encoding is None)
        self._check_lines(path)
        if encoding == "cp1252" and self.encoding is None:
            assumed = f"{self.name}: assumed Windows-1252, as the text is not UTF-8; "
            warn(assumed, "name any other encoding with ", _ENCODING_OPTION)
        return Source(self.name, path, kind, is_gzip, encoding or "utf-8")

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
            raise limits.LINE_BYTES.exceeded(str(self._place(copy, copy.stat().st_size)))

    def _check_size(self, size: int) -> None:
        if self.whole:
            limits.FILE_BYTES.check(size, self.name)

    def _as_utf8(self, path: Path, encoding: str, *, is_ascii: bool) -> Path:
        start = _start(path)
        old_mac = b"\r" in start and not any(b"\n" in chunk for chunk in _chunks(path))
        pieces = self._decoded(path, encoding)
        if encoding == "utf-8" and not old_mac and not start.startswith(codecs.BOM_UTF8):
            for _ in () if is_ascii else pieces:  # decoded only to be checked
                pass
            return path
        texts: Iterator[str] = filter(None, chain([next(pieces).removeprefix("\ufeff")], pieces))
        if old_mac:
            texts = (text.replace("\r", "\n") for text in texts)
        return self._save(lambda _: next(texts, "").encode(), "decoded")

    def _decoded(self, path: Path, encoding: str) -> Iterator[str]:
        decoder, end = codecs.getincrementaldecoder(encoding)(), 0
        try:
            for chunk in _chunks(path):
                end += len(chunk)
                yield decoder.decode(chunk)
            yield decoder.decode(b"", final=True)
        except UnicodeError as error:
            seen, start = getattr(error, "object", b""), getattr(error, "start", 0)
            place = self._place(path, end - len(seen) + start if seen else 0)
            if not encoding.startswith(("utf-16", "utf-32")) and b"\0" in seen:
                raise HieriskError(place, *_BINARY) from None
            raise HieriskError(
                place,
                f": the text is {encoding.upper()} up to here, then truncated or in another "
                "encoding, which you can name with ",
                _ENCODING_OPTION,
            ) from None

    def _check_lines(self, path: Path) -> None:
        limit = limits.LINE_BYTES.value
        offset, line_start, blank = 0, 0, True
        # No chunk is longer than the limit, so only a line that spans chunks can pass it.
        for chunk in _chunks(path, min(limit, _CHUNK_BYTES)):
            if b"\0" in chunk:
                place = self._place(path, offset + chunk.index(b"\0"))
                raise HieriskError(place, *_BINARY)
            first_end = chunk.find(b"\n")
            if offset + (len(chunk) if first_end < 0 else first_end) - line_start > limit:
                raise limits.LINE_BYTES.exceeded(str(self._place(path, line_start)))
            if first_end >= 0:
                line_start = offset + chunk.rindex(b"\n") + 1
            offset += len(chunk)
            blank = blank and chunk.isspace()
        if blank:
            raise HieriskError(f"{self.name} is empty")

    def _place(self, path: Path, offset: int) -> Line:
        return Line(self.name, line_at(path, offset))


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


def _kind(path: Path) -> Kind:
    start = _start(path)
    if start.startswith(_PARQUET) and b"\0" in start:
        return "parquet"
    if start.startswith(_NPY):
        return "npy"
    if start[4:9] == b"\0\0\0\0{":  # a header's length in 64 bits, and its JSON
        return "safetensors"
    if not start.startswith(_ZIP):
        return "text"
    name_length = int.from_bytes(start[26:28], "little")  # of the archive's first member
    return "npz" if start[30 : 30 + name_length].endswith(b".npy") else "xlsx"


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_CHUNK_BYTES)


def _detected_encoding(path: Path) -> str | None:
    """By the first line that is not ASCII, however late it comes. None if there is none."""
    with path.open("rb") as file:
        while block := file.read(_CHUNK_BYTES):
            if not block.isascii():
                import chardet

                lines = (block + file.readline(_CHUNK_BYTES)).split(b"\n")
                line = next(line for line in lines if not line.isascii()) + b"\n"
                found = chardet.detect(
                    line, max_bytes=len(line), include_encodings=_DETECTED, compat_names=False
                )
                return found["encoding"] or "utf-8"
    return None
