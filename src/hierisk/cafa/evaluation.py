"""From the input files to one curve for each prediction file and namespace."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import numpy as np

from hierisk._core.threads import thread_count, thread_map
from hierisk.cafa.counting import Counter, Sums, blocks
from hierisk.cafa.files import Reader
from hierisk.cafa.graph import read_graph
from hierisk.cafa.tables import Curve, Norm, measure
from hierisk.errors import HieriskError, counted
from hierisk.io.source import Notes

_SMALLEST_STEP = 1e-6


@dataclass(frozen=True, kw_only=True)
class Settings:
    information: Path | None
    known: Path | None
    no_orphans: bool
    norm: Norm
    fill: bool
    step: float
    max_terms: int | None
    threads: int

    def __post_init__(self) -> None:
        if not _SMALLEST_STEP <= self.step < 1:
            raise HieriskError(
                f"-th_step must be at least {_SMALLEST_STEP:f} and below 1, not {self.step}"
            )


def evaluate(
    ontology: Path, predictions: Path, truth: Path, settings: Settings, note: Notes
) -> list[Curve]:
    files = _prediction_files(predictions)
    evaluation = _Evaluation(ontology, truth, settings, note)
    curves = []
    for name, path in files.items():
        found = [] if _is_empty(path) else list(evaluation.curves(name, path))
        if not found:
            note(f"{path} gives no rows: no score for a target with truth reaches a threshold")
        curves += found
    return curves


class _Evaluation:
    """What all prediction files are compared with."""

    def __init__(self, ontology: Path, truth: Path, settings: Settings, note: Notes) -> None:
        self.settings, self.note = settings, note
        self.graph = graph = read_graph(ontology, note)
        self.reader = reader = Reader(graph, truth, settings.threads, note)
        self.known = reader.known(settings.known) if settings.known else reader.truth.take(slice(0))
        weightings = [np.where(graph.parents.counts > 0, 1.0, float(not settings.no_orphans))]
        if settings.information:
            # As in cafaeval, -no_orphans does not reach the weighted measures.
            weightings.append(reader.information(settings.information))
        # Rounding these would change cafaeval's numbers: some lie just above their decimal.
        self.thresholds = np.arange(settings.step, 1, settings.step)
        self.counter = Counter(
            graph, weightings, len(self.thresholds), settings.fill, settings.max_terms
        )

    def curves(self, name: str, path: Path) -> Iterator[Curve]:
        kinds = (self.reader.truth, self.known, self.reader.predictions(path, self.thresholds))
        for code, namespace in enumerate(self.graph.namespaces):
            inside = self.graph.namespace_of == code
            truth, known, predicted = (cells.take(inside[cells.terms]) for cells in kinds)
            if not len(predicted.terms):
                continue
            parts = blocks(truth, known, predicted, len(self.thresholds))
            threads = min(self.settings.threads or thread_count(None), thread_count(None))
            sums = Sums(*reduce(np.add, thread_map(self.counter.count, parts, threads)))
            if exhausted := int(np.count_nonzero(np.bincount(truth.targets)) - sums.targets[0, 0]):
                self.note(
                    f"{path}: left out {counted(exhausted, 'target')} "
                    f"whose truth in {namespace} is all known"
                )
            if sums.n.any():
                yield Curve(name, namespace, measure(sums, self.thresholds, self.settings.norm))


def _prediction_files(place: Path) -> dict[str, Path]:
    """Each file by its name in the tables: its path in the folder, joined by underscores."""
    if not place.exists():
        raise HieriskError(f"{place}: no such folder")
    if not place.is_dir():
        return {place.name: place}
    files: dict[str, Path] = {}
    for folder, subfolders, names in os.walk(place, onerror=_refuse_folder):
        subfolders.sort()
        for path in (Path(folder, name) for name in sorted(names)):
            name = "_".join(path.relative_to(place).parts)
            if files.setdefault(name, path) != path:
                raise HieriskError(f"{files[name]} and {path} would both be {name!r}; rename one")
    if not files:
        raise HieriskError(f"{place} holds no prediction file")
    return files


def _refuse_folder(error: OSError) -> None:
    raise HieriskError(f"{error.filename} cannot be read: {error.strerror}")


def _is_empty(path: Path) -> bool:
    return path.is_file() and path.stat().st_size == 0
