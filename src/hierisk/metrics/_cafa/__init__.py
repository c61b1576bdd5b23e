"""The CAFA preset: cafaeval 1.3.0's files, thresholds and tables, on the one Fmax engine.

Start-up is most of a typical run, so this package uses NumPy alone.
"""

from __future__ import annotations

import csv
import io
import math
import os
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import reduce
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from hierisk._core.display import Displayed, Listing
from hierisk._core.threads import thread_count, thread_map
from hierisk._core.types import PathLike
from hierisk.errors import HieriskError, Option, check_choice, counted, warn
from hierisk.io.output import open_output
from hierisk.io.source import InputFile
from hierisk.metrics._cafa.counting import Counter, blocks
from hierisk.metrics._cafa.files import Cells, Reader, read_graph
from hierisk.metrics._curves import MEASURES, STEP, Floats, Norm, Sums, cafaeval_grid

if TYPE_CHECKING:
    import polars as pl

Propagation = Literal["max", "fill"]

_OPTIMISED = ("f", "s", "f_micro")
_TITLES = {"f": "Fmax", "s": "Smin", "f_w": "weighted Fmax", "s_w": "weighted Smin"}


@dataclass(frozen=True, eq=False)
class CafaCurve:
    """One file's measures in one namespace, at the thresholds where it predicts something."""

    filename: str
    namespace: str
    columns: dict[str, Floats]
    """`tau` and cafaeval's other columns, each (thresholds,)."""

    def best(self, measure: str = "f") -> dict[str, float]:
        """Every column at the first threshold where `measure` is best, and `cov_max`.

        `measure` is "f", "s" or "f_micro"; with information accretion, also those with "_w".
        """
        _check_measure(measure, "f_w" in self.columns)
        values = self.columns[measure]
        at = values.argmin() if measure.removesuffix("_w") == "s" else values.argmax()
        coverage = self.columns["cov_w" if measure.endswith("_w") else "cov"]
        row = {name: float(column[at]) for name, column in self.columns.items()}
        return row | {"cov_max": float(coverage.max())}

    @property
    def summary(self) -> dict[str, float]:
        """The values of "Fmax" and "Smin", and of "weighted Fmax" and "weighted Smin" if known."""
        names = filter(self.columns.__contains__, _TITLES)
        return {_TITLES[name]: self.best(name)[name] for name in names}


@dataclass(frozen=True, eq=False, repr=False)
class CafaResult(Displayed):
    """What `cafa` found. It prints as a table of Fmax and Smin."""

    curves: tuple[CafaCurve, ...]
    """One for each file and namespace in which something is predicted."""
    weighted: bool
    """Whether the curves have the columns that end in "_w"."""
    th_step: float

    def to_frame(self, best: str | None = None) -> pl.DataFrame:
        """The rows of `evaluation_all.tsv`, unrounded; with `best="f"`, `evaluation_best_f.tsv`."""
        import polars as pl

        header, *rows = self._table(best)
        schema = dict.fromkeys(header, pl.Float64()) | dict.fromkeys(header[:2], pl.String())
        return pl.DataFrame(rows, schema, orient="row")

    def write(self, folder: PathLike) -> None:
        """Write cafaeval's tables. None replaces an old one until all are written."""
        tables = {"all": self._text(None)}
        tables |= {f"best_{name}": self._text(name) for name in _twins(_OPTIMISED, self.weighted)}
        try:
            Path(folder).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise HieriskError(f"cannot make the folder {folder}: {error.strerror}") from None
        with ExitStack() as files:
            for name, text in tables.items():
                stream = files.enter_context(open_output(Path(folder, f"evaluation_{name}.tsv")))
                stream.write(text.encode(errors="surrogateescape"))
                stream.flush()

    def __repr__(self) -> str:
        return f"<CafaResult: {counted(len(self.curves), 'curve')}>"

    def _table(self, best: str | None) -> Iterator[list[Any]]:
        header = ["filename", "ns", "tau", *_twins(MEASURES, self.weighted)]
        if best is None:
            yield header
            for curve in self.curves:
                for values in np.column_stack(list(curve.columns.values())).tolist():
                    yield [curve.filename, curve.namespace, *values]
        else:
            _check_measure(best, self.weighted)
            yield [*header, "cov_max"]
            for curve in sorted(self.curves, key=lambda each: (each.filename, each.namespace)):
                yield [curve.filename, curve.namespace, *curve.best(best).values()]

    def _text(self, best: str | None) -> str:
        number = f"{{:.{math.ceil(-math.log10(self.th_step)) + 1}f}}".format
        rows, text = self._table(best), io.StringIO()
        writer = csv.writer(text, delimiter="\t", lineterminator="\n")
        writer.writerow(next(rows))
        writer.writerows([*row[:2], *map(number, row[2:])] for row in rows)
        return text.getvalue()

    def _listing(self) -> Listing:
        titles = [_TITLES[name] for name in _twins(("f", "s"), self.weighted)]
        rows = [
            [curve.filename, curve.namespace, *map("{:.3f}".format, curve.summary.values())]
            for curve in self.curves
        ]
        return Listing(["file", "namespace", *titles], rows, numeric=titles)


def cafa(
    ontology: PathLike,
    predictions: PathLike,
    truth: PathLike,
    *,
    ia: PathLike | None = None,
    known: PathLike | None = None,
    toi: PathLike | None = None,
    evidence: str | Collection[str] = (),
    no_orphans: bool = False,
    norm: Norm = "cafa",
    prop: Propagation = "max",
    th_step: float = STEP,
    max_terms: int | None = None,
    n_jobs: int | None = None,
    encoding: str | None = None,
) -> CafaResult:
    """Score files of predicted ontology terms as cafaeval 1.3.0 does, with its arguments.

    Lines that are dropped or remapped are counted in a `HieriskWarning`.

    Args:
        ontology: An OBO file.
        predictions: A file of `target term score` lines, or a folder of them.
        truth: A file of `target term` lines, or a GAF file.
        ia: Information accretion, as `term value` lines; adds the weighted measures.
        known: `target term` lines to leave out, along with their ancestors; or a GAF file.
        toi: The terms of interest, one a line. No others are counted.
        evidence: The evidence codes to keep of a GAF file, such as "EXP,IDA"; by default all.
        no_orphans: Leave terms without parents out of the unweighted measures.
        norm: Average over the targets with a prediction ("pred") or with truth ("gt"). "cafa" is
            "pred" for precision and "gt" for the rest.
        prop: Lift every term to its children's best score ("max"), or only the unscored ("fill").
        th_step: The thresholds are `numpy.arange(th_step, 1, th_step)`.
        max_terms: Read the first `max_terms` + 1 terms of a target in each namespace.
        n_jobs: The most threads; by default one for each core.
        encoding: The text encoding of all the files.

    Returns:
        A curve for each prediction file and namespace.

    Examples:
        >>> import pathlib, tempfile
        >>> from hierisk import metrics
        >>> texts = ["[Term]\\nid: A\\n[Term]\\nid: B\\nis_a: A", "p1 B 0.8", "p1 B"]
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     files = [pathlib.Path(folder, name) for name in ("go.obo", "pred.tsv", "truth.tsv")]
        ...     _ = list(map(pathlib.Path.write_text, files, texts))
        ...     metrics.cafa(*files).curves[0].summary
        {'Fmax': 1.0, 'Smin': 0.0}
    """
    check_choice("norm", norm, Norm)
    check_choice("prop", prop, Propagation)
    if max_terms is not None and not (isinstance(max_terms, Integral) and max_terms >= 0):
        raise HieriskError(Option("max_terms"), f" must be a whole number, not {max_terms!r}")
    grid, threads = cafaeval_grid(th_step), min(thread_count(n_jobs), thread_count(None))
    files = _prediction_files(_path(predictions))

    def file(path: PathLike) -> InputFile:
        return InputFile(_path(path), encoding)

    graph = read_graph(file(ontology))
    codes = evidence.replace(",", " ").split() if isinstance(evidence, str) else evidence
    reader = Reader(graph, file(truth), threads, codes)
    left_out = reader.truth.take(slice(0)) if known is None else reader.known(file(known))
    weightings = [np.where(graph.parents.counts > 0, 1.0, float(not no_orphans))]
    if ia is not None:
        # As in cafaeval, no_orphans does not reach the weighted measures.
        weightings.append(reader.information(file(ia)))
    of_interest = None if toi is None else reader.of_interest(file(toi))
    counter = Counter(graph, weightings, len(grid), prop == "fill", max_terms, of_interest)
    curves = [
        CafaCurve(name, namespace, _columns(sums, grid, norm))
        for name, path in files.items()
        for namespace, sums in _count(file(path), reader, left_out, counter, grid).items()
    ]
    return CafaResult(tuple(curves), ia is not None, th_step)


def _count(
    path: str, reader: Reader, known: Cells, counter: Counter, grid: Floats
) -> dict[str, Sums]:
    found = {}
    if not Path(path).is_file() or Path(path).stat().st_size:
        cells = [reader.truth, known, reader.predictions(path, grid)]
        found = dict(_by_namespace(counter, cells, reader.threads, path))
    if not found:
        warn(f"{path} gives no rows: no score for a target with truth reaches a threshold")
    return found


def _by_namespace(
    counter: Counter, kinds: list[Cells], threads: int, path: str
) -> Iterator[tuple[str, Sums]]:
    for code, namespace in enumerate(counter.graph.namespaces):
        inside = counter.graph.namespace_of == code
        truth, known, predicted = (cells.take(inside[cells.terms]) for cells in kinds)
        if not len(predicted.terms):
            continue
        parts = blocks(truth, known, predicted, counter.thresholds)
        sums = Sums(*reduce(np.add, thread_map(counter.count, parts, threads)))
        if exhausted := int(np.count_nonzero(np.bincount(truth.targets)) - sums.targets[0, 0]):
            targets = counted(exhausted, "target")
            fates = ["known"] * bool(len(known.terms))
            fates += ["outside the terms of interest"] * (counter.of_interest is not None)
            fate = " or ".join(fates)
            warn(f"{path}: left out {targets} whose truth in {namespace} is all {fate}")
        if sums.n.any():
            yield namespace, sums


def _columns(sums: Sums, grid: Floats, norm: Norm) -> dict[str, Floats]:
    rows = np.stack(list(sums.measures(norm).values()), axis=1).reshape(-1, len(grid))
    columns = zip(["tau", *_twins(MEASURES, len(sums.n) > 1)], [grid, *rows], strict=True)
    return {name: column[sums.n[0] > 0] for name, column in columns}


def _twins(names: tuple[str, ...], weighted: bool) -> list[str]:
    return [*names, *(f"{name}_w" for name in names if weighted)]


def _check_measure(measure: str, weighted: bool) -> None:
    if measure not in (known := _twins(_OPTIMISED, weighted)):
        raise HieriskError(f"the measure must be one of {', '.join(known)}, not {measure!r}")


def _path(given: PathLike) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise HieriskError(
            f"cafa reads files, and was given {type(given).__name__}; "
            "for data in memory, use fmax, smin or evaluate"
        )
    return Path(given)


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
