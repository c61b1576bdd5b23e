"""The container: a zip of a manifest, one JSON document and numbered .npy arrays."""

from __future__ import annotations

import hashlib
import io
import json
import lzma
import math
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hierisk import __version__
from hierisk._core import limits
from hierisk._core.arrays import Array
from hierisk.errors import HieriskError
from hierisk.io.output import is_gzip_name, open_output

FORMAT_VERSION = 1

_FORMAT = "hierisk-model"
_MANIFEST, _DOCUMENT = "manifest.json", "model.json"
_ZIP = b"PK\x03\x04"
_BROKEN_ZIP = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError)


class Damaged(Exception):
    """The file is not as `save_model` wrote it."""


def require(holds: bool, what: str) -> None:
    if not holds:
        raise Damaged(f"{what} do not fit the rest of the model")


def check_indices(indices: Array, size: int, what: str) -> None:
    require(indices.ndim == 1 and indices.dtype.kind == "i", what)
    require(bool(np.all((indices >= 0) & (indices < size))), what)


def check_name(path: Path) -> None:
    if is_gzip_name(path):
        raise HieriskError(f"cannot write {path}: a model file is compressed already; drop the .gz")


def write_archive(path: Path, document: Any, arrays: Sequence[Array]) -> None:
    check_name(path)
    members = {_DOCUMENT: json.dumps(document, allow_nan=False).encode()}
    members |= {_array_name(number): _to_npy(array) for number, array in enumerate(arrays)}
    manifest = {
        "format": _FORMAT,
        "version": FORMAT_VERSION,
        "written_by": f"hierisk {__version__}",
        "arrays": len(arrays),
        "sha256": _checksum(members.values()),
    }
    with open_output(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, content in ({_MANIFEST: json.dumps(manifest).encode()} | members).items():
            # A bare ZipInfo has a fixed date, so equal models give equal files.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 1)


def read_archive(path: Path) -> tuple[Any, list[Array]]:
    _check_start(path)
    try:
        with zipfile.ZipFile(path) as archive:
            limits.FILE_BYTES.check(sum(each.file_size for each in archive.filelist), str(path))
            manifest = _read_manifest(archive, path)
            document = archive.read(_DOCUMENT)
            arrays = [archive.read(_array_name(number)) for number in range(manifest["arrays"])]
        if _checksum([document, *arrays]) != manifest["sha256"]:
            raise Damaged("its checksum does not match")
        return json.loads(document), [_from_npy(content) for content in arrays]
    except HieriskError:
        raise
    except (*_BROKEN_ZIP, KeyError, TypeError, ValueError) as error:
        raise Damaged(str(error)) from None


def _check_start(path: Path) -> None:
    try:
        with path.open("rb") as file:
            start = file.read(len(_ZIP))
    except FileNotFoundError:
        raise HieriskError(f"{path}: no such file") from None
    except OSError as error:
        raise HieriskError(f"{path} cannot be read: {error.strerror or error}") from None
    if not _ZIP.startswith(start):
        raise _foreign(path)


def _read_manifest(archive: zipfile.ZipFile, path: Path) -> dict[str, Any]:
    manifest = json.loads(archive.read(_MANIFEST)) if _MANIFEST in archive.namelist() else None
    if not isinstance(manifest, dict) or manifest.get("format") != _FORMAT:
        raise _foreign(path)
    if manifest["version"] > FORMAT_VERSION:
        raise HieriskError(
            f"{path} is in model format {manifest['version']}, and hierisk {__version__} reads "
            f"formats up to {FORMAT_VERSION}; upgrade hierisk"
        )
    return manifest


def _foreign(path: Path) -> HieriskError:
    return HieriskError(
        f"{path} is not a hierisk model file; `hierisk fit` and save_model write one"
    )


def _array_name(number: int) -> str:
    return f"arrays/{number}.npy"


def _checksum(contents: Iterable[bytes]) -> str:
    digests = b"".join(hashlib.sha256(content).digest() for content in contents)
    return hashlib.sha256(digests).hexdigest()


def _to_npy(array: Array) -> bytes:
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version=(1, 0), allow_pickle=False)
    return stream.getvalue()


def _from_npy(content: bytes) -> Array:
    """`np.load` would allocate whatever the header asks for."""
    stream = io.BytesIO(content)
    np.lib.format.read_magic(stream)
    shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    if dtype.kind not in "biuf":
        raise Damaged("an array does not hold numbers")
    flat = np.frombuffer(content, dtype, math.prod(shape), stream.tell())
    return flat.astype(dtype.newbyteorder("=")).reshape(shape, order="F" if fortran else "C")
