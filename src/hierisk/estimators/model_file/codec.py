"""Values to JSON and arrays, and back. Only the classes in `TAGS` can ever be built.

A tuple is a JSON list. Anything else that JSON lacks is an object whose "type" is a tag.
"""

from __future__ import annotations

import datetime
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Array
from hierisk.errors import HieriskError
from hierisk.estimators.model_file.archive import Damaged
from hierisk.estimators.model_file.checks import check_indices, require
from hierisk.estimators.model_file.tags import TAGS
from hierisk.spaces.hierarchy import Hierarchy

_TAG_OF = {kind: tag for tag, kind in TAGS.items()}


@dataclass
class Encoder:
    arrays: list[Array] = field(default_factory=list)

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"type": "float", "text": str(value)}
        if value is None or isinstance(value, int | float | str):
            return value
        if type(value) is tuple:
            return [self.encode(item) for item in value]
        tag, parts = self._take_apart(value)
        return {"type": tag, "parts": {name: self.encode(part) for name, part in parts.items()}}

    def _take_apart(self, value: Any) -> tuple[str, dict[str, Any]]:
        if tag := _TAG_OF.get(type(value)):
            return tag, {
                each.name: getattr(value, each.name) for each in fields(value) if each.init
            }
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
                parts |= {key: found for key, found in details.items() if found}
                return "hierarchy", parts | {"aliases": value.aliases}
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
class Decoder:
    arrays: list[Array]

    def decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return tuple(self.decode(item) for item in value)
        if not isinstance(value, dict):
            return value
        if value["type"] == "float":
            return float(value["text"])
        return self._build(value["type"], {n: self.decode(p) for n, p in value["parts"].items()})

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
            case "mapping":
                return dict(parts["items"])
            case "list":
                return list(parts["items"])
            case "bytes":
                return bytes.fromhex(parts["hex"])
            case "date":
                return datetime.date.fromisoformat(parts["text"])
        if tag not in TAGS:
            raise Damaged(f"it holds the unknown type {tag!r}")
        return TAGS[tag](**parts)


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
