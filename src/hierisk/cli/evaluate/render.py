"""A report as a table or as JSON."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from hierisk.cli.document import wants_json, write_json, write_text
from hierisk.cli.evaluate.run import Report
from hierisk.errors import counted
from hierisk.metrics import Interval, Reliability
from hierisk.metrics._evaluation import Evaluation, Outcome, ScoreResult
from hierisk.metrics._labels import Counts
from hierisk.spaces.hierarchy import Hierarchy


def write_report(report: Report, path: Path | None, format: str) -> None:
    if wants_json(path, format):
        write_json(_document(report), path)
    else:
        write_text("\n".join(_lines(report)), path)


def _document(report: Report) -> dict[str, Any]:
    found, h = report.evaluation, report.evaluation.hierarchy
    document = {
        "rows": len(found.rows),
        "nodes": len(h),
        "bootstrap": asdict(found.resampling),
        "losses_left_out": report.losses_left_out,
        "weighted": report.weighted,
        "prediction": asdict(report.files[0]) | _section(found.prediction, h),
        "empty": {"measures": _measures(found.empty)},
    }
    if found.other is not None:
        document["against"] = asdict(report.files[1]) | _section(found.other, h)
        document["difference"] = {name: asdict(gap) for name, gap in found.differences.items()}
    return document


def _section(outcome: Outcome, h: Hierarchy) -> dict[str, Any]:
    counts = outcome.node_counts
    nodes = _records({"label": [str(node) for node in h]} | _columns(counts))
    section: dict[str, Any] = {
        "measures": _measures(outcome),
        "levels": _records(_levels(outcome, h)),
    }
    if (scores := outcome.scores) is not None:
        section |= _best_thresholds(scores)
        section["auprc_is_binned"] = scores.histogram.is_binned
        section["incoherent_rows"] = scores.incoherent_rows
        section["reliability"] = _bins(scores.reliability)
        for level, *sums in zip(
            section["levels"], *vars(scores.reliability_by_level).values(), strict=True
        ):
            level["reliability"] = _bins(Reliability(*sums))
    return section | {"nodes": [node for node in nodes if node["true"] or node["predicted"]]}


def _measures(outcome: Outcome) -> dict[str, Any]:
    return {name: asdict(interval) for name, interval in outcome.measures.items()}


def _levels(outcome: Outcome, h: Hierarchy) -> dict[str, Any]:
    columns = {"level": np.arange(h.depth) + 1} | _columns(outcome.node_counts.by_level(h))
    if outcome.scores is not None:
        columns["calibration_error"] = outcome.scores.reliability_by_level.error
    return columns


def _columns(counts: Counts) -> dict[str, Any]:
    ratios = {"precision": counts.precision, "recall": counts.recall, "f1": counts.f_score}
    return vars(counts) | {name: ratio(np.nan) for name, ratio in ratios.items()}


def _bins(bins: Reliability) -> list[dict[str, Any]]:
    limits = {"low": bins.edges[:-1], "high": bins.edges[1:], "count": bins.count.astype(int)}
    return _records(limits | {"mean_score": bins.mean_score, "frequency": bins.frequency})


def _best_thresholds(scores: ScoreResult) -> dict[str, float]:
    return {
        "fmax_threshold": scores.thresholds[scores.f_curve.argmax()],
        "smin_threshold": scores.thresholds[scores.s_curve.argmin()],
    }


def _records(columns: dict[str, Any]) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _lines(report: Report) -> Iterator[str]:
    yield from heading(report)
    for table in (measure_rows, level_rows):
        yield from ("", *_aligned(table(report.evaluation)))
    if closing := list(remarks(report)):
        yield from ("", *closing)


def heading(report: Report) -> Iterator[str]:
    found, h = report.evaluation, report.evaluation.hierarchy
    yield f"{counted(len(found.rows), 'row')} over {counted(len(h), 'label')}"
    for role, file in zip(("prediction", "against"), report.files, strict=False):
        yield f"{role}: {file.file} ({file.decided_by})"
        if file.without_truth or file.without_prediction:
            yield (
                f"  {counted(file.without_truth, 'id')} without truth, "
                f"{counted(file.without_prediction, 'true id')} without a prediction"
            )


def level_rows(found: Evaluation) -> list[list[str]]:
    levels = _levels(found.prediction, found.hierarchy)
    return [list(levels), *([number(value) for value in row.values()] for row in _records(levels))]


def measure_rows(found: Evaluation) -> list[list[str]]:
    interval = f"{found.resampling.confidence * 100:g}% interval"
    columns = {"prediction": found.prediction, "empty": found.empty}
    columns |= {} if found.other is None else {"against": found.other}
    head = ["measure", "prediction", interval, *list(columns)[1:]]
    rows = [head if found.other is None else [*head, "difference", interval, "p"]]
    for name in {name: None for outcome in columns.values() for name in outcome.measures}:
        ours, *others = (each.measures.get(name, Interval(np.nan)) for each in columns.values())
        row = [name, number(ours.value), span(ours), *(number(each.value) for each in others)]
        if (gap := found.differences.get(name)) is not None:
            row += [number(gap.value), span(gap), number(gap.p_value)]
        rows.append(row + [""] * (len(rows[0]) - len(row)))
    return rows


def remarks(report: Report) -> Iterator[str]:
    found = report.evaluation
    for role, outcome in (("prediction", found.prediction), ("against", found.other)):
        if outcome is None:
            continue
        if outcome.measures["invalid_share"].value:
            yield f"{role}: invalid rows gain their ancestors, except in the losses."
        if outcome.scores is not None:
            f, s = _best_thresholds(outcome.scores).values()
            kind = "weighted " if report.weighted else ""
            yield f"{role}: {kind}fmax is at the threshold {f:g}, and smin at {s:g}."
            if rows := outcome.scores.incoherent_rows:
                yield (
                    f"{role}: a label outscores its parent in {counted(rows, 'row')}. "
                    "If only the most specific labels are scored, use --repair max."
                )
            if outcome.scores.histogram.is_binned:
                yield f"{role}: auprc is from binned scores, as there are too many distinct ones."
    if report.losses_left_out:
        yield f"Left out as slow here: {', '.join(report.losses_left_out)}; see --all-losses."


def number(value: Any) -> str:
    if isinstance(value, np.integer):
        return f"{value:,}"
    return "" if math.isnan(value) else f"{value:.1e}" if 0 < abs(value) < 1e-4 else f"{value:.4f}"


def span(interval: Interval) -> str:
    return "" if math.isnan(interval.low) else f"[{number(interval.low)}, {number(interval.high)}]"


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *cells in rows:
        yield "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
