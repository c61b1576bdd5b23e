"""Any input, however it was saved, as a local file of plain UTF-8 text or of Parquet."""

from __future__ import annotations

import codecs
import gzip
import os
import re
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Literal, Protocol

from hierisk._core import limits
from hierisk.errors import HieriskError, Line, Option, Part, warn

LINE_BLOCK_BYTES = 8 * 2**20
_CHUNK_BYTES = 2**20
_CACHED_BYTES = 2**18
_WIDEST_CHARACTER_BYTES = 4
_GZIP, _ZIP, _PARQUET, _NPY = b"\x1f\x8b", b"PK\x03\x04", b"PAR1", b"\x93NUMPY"
_UNSUPPORTED = {
    b"\xd0\xcf\x11\xe0": "an old or encrypted Excel workbook; save it as xlsx or CSV",
    b"\xfd7zXZ": "compressed with xz; unpack it, or use gzip",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it, or use gzip",
    b"BZh91AY": "compressed with bzip2; unpack it, or use gzip",
    b"\x89HDF\r\n": "an HDF5 file; save the table as CSV or Parquet",
    b"ARROW1\0": "an Arrow or Feather file; save it as Parquet",
    b"SQLite format 3\0": "an SQLite database; export the table as CSV",
    b"MATLAB 5.0 MAT": "a MATLAB file; save the table as CSV or Parquet",
    b"X\n\0\0\0": "an RDS file of R; save the table with write.csv",
    b"\x80\x04\x95": "a pickle, which is unsafe to load; save the table as CSV or Parquet",
    b"\x80\x05\x95": "a pickle, which is unsafe to load; save the table as CSV or Parquet",
}
_BINARY_KINDS = {
    "parquet": "a Parquet file",
    "npy": "a NumPy array",
    "npz": "an archive of NumPy arrays",
    "safetensors": "a safetensors file",
}
# Given every encoding to choose from, chardet misreads short files.
_DETECTED = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_SAMPLE_BYTES = 2**12
# chardet expects prose. It knows unmarked UTF-16 by its share of letters, though a table is mostly
# digits and commas, and it takes a header such as "BMI" for the signature of an image.
_AS_LETTERS = bytes.maketrans(b"\t" + bytes(range(0x20, 0x7F)), b"a" * 96)
_NOT_ASCII = re.compile(rb"[^\x01-\x7f]")
_NARROW_LINE_END = re.compile(rb"(?<!\0)\n(?!\0)")

ArrayKind = Literal["npy", "npz", "safetensors"]

_BINARY = ": this is binary data, not text"
_ENCODING_OPTION = Option("encoding", python="encoding=")
_named_encoding: ContextVar[str | None] = ContextVar("encoding", default=None)


class Notes(Protocol):
    """Takes the parts of one message about what a reader dropped, merged, remapped or assumed.

    `errors.warn` is the one for Python callers.
    """

    def __call__(self, *parts: Part) -> None: ...


def no_notes(*parts: Part) -> None:
    """The `Notes` of a caller that has nobody to tell."""


def as_sentences(note: Callable[[str], object] | None) -> Notes:
    """The `Notes` for a public `note=` callback, which takes one string."""

    def tell(*parts: Part) -> None:
        if note is not None:
            note("".join(map(str, parts)))

    return no_notes if note is None else tell


@contextmanager
def text_encoding(name: str | None) -> Iterator[None]:
    """Name the encoding of every text file that this thread opens within the block."""
    token = _named_encoding.set(_codec(name))
    try:
        yield
    finally:
        _named_encoding.reset(token)


def _codec(name: str | None) -> str | None:
    if name is None:
        return _named_encoding.get()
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
    kind: Literal["text", "parquet"] | ArrayKind
    packing: tuple[str, ...] = ()
    """What was undone to reach the content, such as gzip or xlsx."""
    encoding: str | None = None
    """That of the original, if it was text."""

    def __fspath__(self) -> str:
        """An open input can stand for its file, so standard input too can be read twice."""
        return self.name

    @property
    def holds_arrays(self) -> bool:
        return self.kind not in ("text", "parquet")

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

    def line_blocks(self, *, whole: bool = False) -> Iterator[Lines]:
        """Runs of whole lines of bounded size, or a single run if `whole`."""
        size, first = self.path.stat().st_size, 1
        with self.path.open("rb") as file:
            while data := file.read(size if whole else LINE_BLOCK_BYTES) + file.readline():
                yield Lines(data, first, file.tell() / size)
                first += data.count(b"\n")

    def start(self) -> str:
        """The first line that is not blank, without its indent."""
        return next(filter(str.strip, self.lines()), "").lstrip()

    def _require_text(self) -> None:
        if self.kind != "text":
            raise HieriskError(
                f"{self.name} is {_BINARY_KINDS[self.kind]}, where text was expected"
            )


@contextmanager
def open_source(
    path: str | os.PathLike[str],
    *,
    whole: bool = False,
    arrays: bool = False,
    encoding: str | None = None,
    note: Notes = no_notes,
) -> Iterator[Source]:
    """Open a file, or standard input for "-". Its content tells the format, never its name.

    A caller that will hold all of it in memory passes `whole`, which limits its unpacked size.
    One that can read files of arrays passes `arrays`. Without `encoding` or an enclosing
    `text_encoding`, chardet chooses among UTF-8, UTF-16, UTF-32 and Windows-1252.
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
        opener = _Opener(name, Path(scratch), whole, arrays, _codec(encoding), note)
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
    encoding: str | None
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
        if kind := self._kind_of_arrays(path, start):
            return Source(self.name, path, kind, tuple(self.packing))
        for magic, advice in _UNSUPPORTED.items():
            if start.startswith(magic):
                raise HieriskError(f"{self.name} is {advice}")
        if start.startswith(_ZIP):
            path, encoding = self._from_workbook(path), None
            self.packing.append("xlsx")
        elif self.encoding is None and _is_plain_ascii(path):
            return Source(self.name, path, "text", tuple(self.packing), "utf-8")
        else:
            encoding = self._choose_encoding(_sample(path))
            path = self._as_utf8(path, encoding)
        self._check_lines(path)
        return Source(self.name, path, "text", tuple(self.packing), encoding)

    def _kind_of_arrays(self, path: Path, start: bytes) -> ArrayKind | None:
        kind: ArrayKind | None = None
        if start.startswith(_NPY):
            kind = "npy"
        elif start[4:9] == b"\0\0\0\0{":  # a header's length in 64 bits, and its JSON
            kind = "safetensors"
        elif start.startswith(_ZIP):
            members = _members(path)
            if any(member.endswith("/data.pkl") for member in members):
                raise HieriskError(
                    f"{self.name} is a pickle from torch.save, which is unsafe to load; "
                    "save the tensor with safetensors or NumPy"
                )
            kind = "npz" if members and all(name.endswith(".npy") for name in members) else None
        if kind and not self.arrays:
            raise HieriskError(
                f"{self.name} is {_BINARY_KINDS[kind]}; save it as CSV or Parquet, "
                "with column names"
            )
        return kind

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

    def _from_workbook(self, path: Path) -> Path:
        from hierisk.io.workbook import write_first_sheet

        copy = self.scratch / "sheet"
        with writing_temporary():
            write_first_sheet(path, copy, self.name, self.note)
        return copy

    def _choose_encoding(self, sample: bytes) -> str:
        if not sample:
            # ASCII is never UTF-16 or UTF-32, though a command's other files may be.
            narrow = self.encoding and not self.encoding.startswith(("utf-16", "utf-32"))
            return str(self.encoding) if narrow else "utf-8"
        import chardet

        found = chardet.detect(sample, include_encodings=_DETECTED, compat_names=False)
        detected = found["encoding"] or "utf-8"
        surely_utf8 = detected.startswith("utf-8") and found["confidence"] > 0.5
        # A wrong encoding garbles labels, so even a caller who asked for no notes is told.
        tell = warn if self.note is no_notes else self.note
        if self.encoding is None and detected == "cp1252":
            assumed = f"{self.name}: assumed Windows-1252, as the text is not UTF-8; "
            tell(assumed, "name any other encoding with ", _ENCODING_OPTION)
        elif surely_utf8 and self.encoding not in (None, "utf-8", "utf-8-sig"):
            named = Option("encoding", self.encoding)
            tell(f"{self.name} looks like UTF-8, but was read with ", named)
        return self.encoding or detected

    def _as_utf8(self, path: Path, encoding: str) -> Path:
        start = _start(path)
        old_mac = b"\r" in start and not any(b"\n" in chunk for chunk in _chunks(path))
        pieces = self._decoded(path, encoding)
        if encoding == "utf-8" and not old_mac and not start.startswith(codecs.BOM_UTF8):
            for _ in pieces:  # decoded only to be checked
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
                raise HieriskError(place, _BINARY) from None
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
                raise HieriskError(place, _BINARY)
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


def _members(archive: Path) -> list[str]:
    """None if it is damaged, which the reader of workbooks then reports."""
    try:
        with zipfile.ZipFile(archive) as file:
            return file.namelist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return []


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


def _sample(path: Path) -> bytes:
    """The first line that is not ASCII, however late, from where it stops being so.

    With more lines, UTF-8 that is damaged further on would pass for Windows-1252.
    """
    for number, chunk in enumerate(_chunks(path)):
        if (not chunk.isascii() or b"\0" in chunk) and (first := _NOT_ASCII.search(chunk)):
            with path.open("rb") as file:
                file.seek(number * _CHUNK_BYTES + first.start() // 4 * 4)  # whole code units
                sample = file.read(_SAMPLE_BYTES).translate(_AS_LETTERS)
            end = _NARROW_LINE_END.search(sample, first.start() % 4)
            return sample[: end.end()] if end else sample
    return b""
