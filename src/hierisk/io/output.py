"""Output that appears whole or not at all."""

from __future__ import annotations

import errno
import gzip
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path
from typing import IO, cast

from hierisk.errors import HieriskError

_waiting: ContextVar[list[tuple[Path, Path]] | None] = ContextVar("waiting", default=None)


@contextmanager
def all_or_none() -> Iterator[None]:
    """The files that this thread writes within the block take their places only at its end."""
    written: list[tuple[Path, Path]] = []
    token = _waiting.set(written)
    try:
        yield
        for partial, path in written:
            with _naming(path):
                partial.replace(path)
    finally:
        _waiting.reset(token)
        for partial, _ in written:
            partial.unlink(missing_ok=True)


@contextmanager
def open_output(path: Path | None) -> Iterator[IO[bytes]]:
    """A stream whose bytes reach `path`, or standard output, only if the block ends normally.

    A name that ends in .gz is compressed.
    """
    with _naming(path), _destination(path) as raw, _compressed(raw, path) as stream:
        yield stream


@contextmanager
def _naming(path: Path | None) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise HieriskError(
            f"cannot write {path or 'standard output'}: {error.strerror or error}"
        ) from error


def is_gzip_name(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() == ".gz"


def _compressed(raw: IO[bytes], path: Path | None) -> AbstractContextManager[IO[bytes]]:
    if not is_gzip_name(path):
        return nullcontext(raw)
    # With no name or time in the header, equal results give equal files.
    return cast("IO[bytes]", gzip.GzipFile("", "wb", compresslevel=6, fileobj=raw, mtime=0))


@contextmanager
def _destination(path: Path | None) -> Iterator[IO[bytes]]:
    if path is None:
        with _held_back(sys.stdout.buffer) as stream:
            yield stream
    elif path.exists() and not path.is_file():
        # A device or a pipe has to be written to: a rename would replace it.
        with path.open("wb") as device, _held_back(device) as stream:
            yield stream
    else:
        with _replacing(Path(os.path.realpath(path))) as stream:
            yield stream


@contextmanager
def _held_back(target: IO[bytes]) -> Iterator[IO[bytes]]:
    with tempfile.SpooledTemporaryFile(max_size=32 * 2**20) as spool:
        yield spool
        spool.seek(0)
        shutil.copyfileobj(spool, target)
        target.flush()


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, "the file is read-only")
    if not path.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "its folder does not exist")
    partial = path.with_name(f".hierisk-{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as stream:
            if path.exists():
                shutil.copymode(path, partial)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if (waiting := _waiting.get()) is None:
            partial.replace(path)
        else:
            waiting.append((partial, path))
    except BaseException:
        partial.unlink(missing_ok=True)
        raise
