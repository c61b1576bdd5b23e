"""The measures at each threshold, and the files that hold them."""

from __future__ import annotations

import csv
import io
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from hierisk.cafa.counting import Floats, Sums, ratio
from hierisk.errors import HieriskError
from hierisk.io.output import open_output

Norm = Literal["cafa", "pred", "gt"]

_MEASURES = (
    *("n", "tp", "fp", "fn", "pr", "rc", "cov", "mi", "ru", "f", "s"),
    *("pr_micro", "rc_micro", "f_micro"),
)
_OPTIMISED = ("f", "s", "f_micro")


@dataclass(frozen=True)
class Curve:
    """One file's measures in one namespace, at the thresholds where it predicts something."""

    filename: str
    namespace: str
    columns: dict[str, Floats]

    def best(self, measure: str) -> int:
        """The first threshold at which `measure` is best."""
        values = self.columns[measure]
        return int(values.argmin() if measure.removesuffix("_w") == "s" else values.argmax())


def measure(sums: Sums, thresholds: Floats, norm: Norm) -> dict[str, Floats]:
    """The columns of a `Curve`."""
    over = sums.n if norm == "pred" else sums.targets
    tp, fp, fn, rc = (ratio(total, over) for total in (sums.tp, sums.fp, sums.fn, sums.rc))
    pr = ratio(sums.pr, sums.targets if norm == "gt" else sums.n)
    micro = ratio(tp, tp + fp), ratio(tp, tp + fn)
    values = (
        *(sums.n, tp, fp, fn, pr, rc, ratio(sums.n, sums.targets), fp, fn),
        *(_harmonic_mean(pr, rc), np.sqrt(fp**2 + fn**2), *micro, _harmonic_mean(*micro)),
    )
    weighted = len(sums.n) > 1
    rows = np.stack(values, axis=1).reshape(-1, len(thresholds))
    columns = zip(_column_names(weighted), [thresholds, *rows], strict=True)
    return {name: column[sums.n[0] > 0] for name, column in columns}


def write_tables(curves: list[Curve], folder: Path, *, weighted: bool, step: float) -> None:
    """Write every table. None replaces an old one until all are written."""
    number = f"{{:.{math.ceil(-math.log10(step)) + 1}f}}".format
    header = ["filename", "ns", *_column_names(weighted)]
    tables = {"all": _text(header, (row for curve in curves for row in _rows(curve, number)))}
    by_name = sorted(curves, key=lambda curve: (curve.filename, curve.namespace))
    for name in _with_twins(_OPTIMISED, weighted):
        best = (_best_row(curve, name, number) for curve in by_name)
        tables[f"best_{name}"] = _text([*header, "cov_max"], best)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise HieriskError(f"cannot make the folder {folder}: {error.strerror}") from None
    with ExitStack() as files:
        for name, text in tables.items():
            stream = files.enter_context(open_output(folder / f"evaluation_{name}.tsv"))
            stream.write(text.encode(errors="surrogateescape"))
            stream.flush()


def _harmonic_mean(first: Floats, second: Floats) -> Floats:
    return ratio(2 * first * second, first + second)


def _with_twins(names: tuple[str, ...], weighted: bool) -> list[str]:
    return [*names, *(f"{name}_w" for name in names if weighted)]


def _column_names(weighted: bool) -> list[str]:
    return ["tau", *_with_twins(_MEASURES, weighted)]


def _rows(curve: Curve, number: Callable[[float], str]) -> Iterator[list[str]]:
    for values in np.column_stack(list(curve.columns.values())).tolist():
        yield [curve.filename, curve.namespace, *map(number, values)]


def _best_row(curve: Curve, name: str, number: Callable[[float], str]) -> list[str]:
    best = curve.best(name)
    coverage = curve.columns["cov_w" if name.endswith("_w") else "cov"]
    values = [*(column[best] for column in curve.columns.values()), coverage.max()]
    return [curve.filename, curve.namespace, *map(number, values)]


def _text(header: list[str], rows: Iterable[list[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows([header, *rows])
    return text.getvalue()
