"""A fitted model in a file that runs no code when it is loaded.

Values become JSON and arrays, and only the classes in `KINDS` can ever be built from them.
A tuple is a JSON list. Anything else that JSON lacks is an object whose "type" is a tag.
"""

from __future__ import annotations

import datetime
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from operator import and_
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from hierisk import sequences
from hierisk._core.arrays import Array
from hierisk._core.types import PathLike
from hierisk.errors import HieriskError
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.sequence.rule import AnySequence, Rule
from hierisk.store.archive import Damaged, check_indices, read_archive, require, write_archive
from hierisk.store.kinds import KINDS, tag_of

if TYPE_CHECKING:
    from hierisk import Decoder, HierarchicalClassifier

# What a value of the wrong type or shape raises, wherever it is first used.
_MISFITS = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)

# A rule is stored as the public call that made it, which checks its arguments again.
_MAKERS = "Automaton Grammar Linear OneOf checksum count isbn luhn parity regex scheme"
_RULES: dict[str, Any] = {
    **{name: getattr(sequences, name) for name in _MAKERS.split()},
    "transitions": lambda mask, start, end: sequences.transitions(mask, start=start, end=end),
    "any": AnySequence,
    "&": and_,
}


def save_model(model: HierarchicalClassifier | Decoder, path: PathLike) -> None:
    """Write a model or a decoder, whole or not at all. Every later release can open the file.

    Args:
        model: A fitted `HierarchicalClassifier`, or a `Decoder`, fitted or not. Its loss, and
            its constraints or rule, must be built in.
        path: The file to write or replace.

    Examples:
        >>> import hierisk as hr
        >>> model = hr.HierarchicalClassifier().fit([[0], [1], [8], [9]], list("aabb"))
        >>> hr.save_model(model, "letters.hierisk")
    """
    if (tag := tag_of(model)) is None or not KINDS[tag].is_model:
        names = [kind.where.partition(":")[2] for kind in KINDS.values() if kind.is_model]
        raise HieriskError(
            f"save_model takes a {' or a '.join(names)}, not {type(model).__name__}; "
            "save other estimators with pickle or skops"
        )
    writer = DocumentWriter()
    write_archive(Path(path), writer.write(model), writer.arrays)


def load_model(path: PathLike) -> Any:
    """Read a file of `save_model`, `hierisk fit` or `hierisk calibrate`. It runs no code.

    Returns:
        The `HierarchicalClassifier` or `Decoder`, with `n_jobs` at its default.

    Examples:
        >>> import tempfile
        >>> import hierisk as hr
        >>> model = hr.HierarchicalClassifier(random_state=0).fit([[0], [9]], ["cat", "dog"])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     hr.save_model(model, f"{folder}/pets.hierisk")
        ...     loaded = hr.load_model(f"{folder}/pets.hierisk")
        >>> loaded.predict([[8]]).tolist()
        ['dog']
    """
    try:
        return _model(*read_archive(Path(path)))
    except Damaged as error:
        raise HieriskError(f"{path}: the model file is truncated or damaged ({error})") from None


def _model(document: Any, arrays: list[Array]) -> Any:
    try:
        model = DocumentReader(arrays).read(document)
    except _MISFITS as error:
        raise Damaged(str(error)) from None
    if (tag := tag_of(model)) is None or not KINDS[tag].is_model:
        raise Damaged("it holds no model")
    return model


@dataclass
class DocumentWriter:
    arrays: list[Array] = field(default_factory=list)

    def write(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"type": "float", "text": str(value)}
        if value is None or isinstance(value, int | float | str):
            return value
        if type(value) is tuple:
            return [self.write(item) for item in value]
        tag, parts = self._take_apart(value)
        return {"type": tag, "parts": {name: self.write(part) for name, part in parts.items()}}

    def _take_apart(self, value: Any) -> tuple[str, dict[str, Any]]:
        if tag := tag_of(value):
            return tag, KINDS[tag].take_apart(value)
        match value:
            case np.ndarray() if value.dtype.kind in "biuf":
                self.arrays.append(value)
                return "array", {"number": len(self.arrays) - 1}
            case np.ndarray() if value.dtype.kind in "OU" and value.ndim == 1:
                return "labels", {"items": tuple(value), "text": value.dtype.kind == "U"}
            case sparse.csr_array():
                parts = {"data": value.data, "indices": value.indices, "indptr": value.indptr}
                return "csr", parts | {"width": value.shape[1]}
            case Hierarchy():
                parts = {"nodes": value.nodes, "edges": value.graph.edges, "rule": value.rule}
                details = {"names": value.names, "namespaces": value.namespaces}
                others = {"elsewhere": value.elsewhere, "aliases": value.aliases}
                return "hierarchy", parts | details | others
            case Rule() if value.recipe and type(value).__module__.startswith("hierisk."):
                return "rule", {"name": value.recipe[0], "arguments": value.recipe[1:]}
            case Mapping():
                return "mapping", {"items": tuple(value.items())}
            case list():
                return "list", {"items": tuple(value)}
            case bytes():
                return "bytes", {"hex": value.hex()}
            case datetime.date() if type(value) is datetime.date:
                return "date", {"text": value.isoformat()}
        raise HieriskError(
            f"a model file cannot hold the {type(value).__name__} {repr(value)[:60]}; "
            "save this model with pickle or skops"
        )


@dataclass(frozen=True)
class DocumentReader:
    arrays: list[Array]

    def read(self, value: Any) -> Any:
        if isinstance(value, list):
            return tuple(self.read(item) for item in value)
        if not isinstance(value, dict):
            return value
        if value["type"] == "float":
            return float(value["text"])
        return self._build(value["type"], {n: self.read(p) for n, p in value["parts"].items()})

    def _build(self, tag: str, parts: dict[str, Any]) -> Any:
        match tag:
            case "array":
                return self.arrays[parts["number"]]
            case "labels":
                labels = np.fromiter(parts["items"], object)
                return labels.astype(str) if parts["text"] else labels
            case "csr":
                return _csr(**parts)
            case "hierarchy":
                return _hierarchy(**parts)
            case "rule":
                return _RULES[parts["name"]](*parts["arguments"])
            case "mapping":
                return dict(parts["items"])
            case "list":
                return list(parts["items"])
            case "bytes":
                return bytes.fromhex(parts["hex"])
            case "date":
                return datetime.date.fromisoformat(parts["text"])
        if tag not in KINDS:
            raise Damaged(f"it holds the unknown type {tag!r}")
        return KINDS[tag].put_together(parts)


def _csr(data: Array, indices: Array, indptr: Array, width: int) -> sparse.csr_array:
    check_indices(indices, width, "a sparse array's columns")
    check_indices(indptr, len(indices) + 1, "a sparse array's rows")
    require(bool(np.all(indptr[:-1] <= indptr[1:])), "a sparse array's rows")
    return sparse.csr_array((data, indices, indptr), shape=(len(indptr) - 1, width))


def _hierarchy(
    nodes: tuple[Any, ...], edges: Array, rule: Any, aliases: Any, **details: Any
) -> Hierarchy:
    require(edges.shape[1:] == (2,) and len(set(nodes)) == len(nodes), "the hierarchy's nodes")
    check_indices(edges.ravel(), len(nodes), "the hierarchy's edges")
    return Hierarchy(nodes, edges, rule, aliases, **details)
