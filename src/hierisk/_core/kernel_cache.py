"""Compiled kernels on disk.

The folders are numba's: `NUMBA_CACHE_DIR`, then `__pycache__`, then the user's cache. numba uses
the first that it can write to. Here the read-only ones before it are read too, so that a cache can
be part of a container image. The files hold code, so a folder that anyone can fill is skipped.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache, NullCache


class KernelCache(NullCache):
    """One kernel's files. `lines` are its source file as it was imported, which they must match."""

    def __init__(self, function: Callable[..., Any], lines: list[str]) -> None:
        self._function, self._lines = function, lines

    @cached_property
    def _folders(self) -> list[_Folder]:
        folders, function = [], self._function
        kinds = CompileResultCacheImpl._locator_classes[0 if numba.config.CACHE_DIR else 1 : 3]
        for kind in kinds if self._lines else ():
            path = Path(kind(function, function.__code__.co_filename).get_cache_path())
            is_writable = _make_writable(path)
            if _is_trusted(path):
                folders.append(
                    _Folder(function, _Locator(function, self._lines, path), is_writable)
                )
                if is_writable:
                    break
        return folders

    @property
    def cache_path(self) -> str | None:
        """The folder that is written to, if there is one."""
        return next((folder.cache_path for folder in self._folders if folder.is_writable), None)

    def holds(self, sig: Any, target_context: Any) -> bool:
        """Whether there is code to load. Unlike loading, asking does not set the compiler up."""
        return any(folder.holds(sig, target_context) for folder in self._folders)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        loaded = (folder.load_overload(sig, target_context) for folder in self._folders)
        return next((code for code in loaded if code is not None), None)

    def save_overload(self, sig: Any, data: Any) -> None:
        if self.cache_path is not None:
            self._folders[-1].save_overload(sig, data)


def _make_writable(folder: Path) -> bool:
    try:
        folder.mkdir(0o755, parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def _is_trusted(folder: Path) -> bool:
    """Not everyone may write to it, and no stranger made it within a folder such as /tmp."""
    try:
        path = folder.resolve()
        steps = [each.stat() for each in (*reversed(path.parents), path)]
        # A link in a shared folder is its maker's choice of another folder.
        given = [each.lstat() for each in (*reversed(folder.absolute().parents), folder)]
    except OSError:
        return False
    if not hasattr(os, "geteuid"):  # Windows has no such modes
        return True
    for way in (steps, given):
        is_shared = False
        for step in way:
            if is_shared and step.st_uid not in (0, os.geteuid()):
                return False
            is_shared |= stat.S_ISDIR(step.st_mode) and bool(step.st_mode & stat.S_IWOTH)
    return not steps[-1].st_mode & stat.S_IWOTH


class _Locator:
    """What numba asks of a cache's place. Code is matched by content, as images change dates."""

    def __init__(self, function: Callable[..., Any], lines: list[str], folder: Path) -> None:
        self._py_file, self._line = function.__code__.co_filename, function.__code__.co_firstlineno
        self._lines, self._folder = lines, folder

    def from_function(self, *_: Any) -> _Locator:
        return self

    def ensure_cache_path(self) -> None:
        self._folder.mkdir(0o755, parents=True, exist_ok=True)

    def get_cache_path(self) -> str:
        return str(self._folder)

    def get_source_stamp(self) -> bytes:
        return sha256("".join(self._lines).encode()).digest()

    def get_disambiguator(self) -> str:
        return str(self._line)


class _Folder(FunctionCache):
    """numba's cache, except that a file which cannot be read or written only costs a compilation.

    The files are pickles, so one that is cut short, or that names a module which has since moved,
    can raise any exception.
    """

    def __init__(self, function: Callable[..., Any], locator: _Locator, is_writable: bool) -> None:
        self._impl_class = type("Impl", (CompileResultCacheImpl,), {"_locator_classes": [locator]})
        self.is_writable = is_writable
        super().__init__(function)

    def holds(self, sig: Any, target_context: Any) -> bool:
        try:
            return self._index_key(sig, target_context.codegen()) in self._cache_file._load_index()
        except Exception:
            return False

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:
            self._forget()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except Exception:
            # The index is written first, and would now point at older code.
            self._forget()

    def _forget(self) -> None:
        with suppress(OSError):
            self.flush()
