"""The parts of an evaluation, each as a table and as plain data.

To add one, write a function that gives a `Section` and list it in `SUMMARY` or `DETAILS`. The text,
the dict and the report then all have it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from hierisk._core.arrays import Array, dense
from hierisk._core.display import Listing, abridged, printable, with_name
from hierisk.errors import Option, Part, counted
from hierisk.evaluation.stream import MOST_LISTED, Evaluator, Measured
from hierisk.metrics import Interval, Reliability
from hierisk.metrics.tally import Counts, Findings, Outcome
from hierisk.spaces.hierarchy import Hierarchy

_LABELS_SHOWN = 5
_BY_NAMESPACE = ("precision_row", "recall_row", "f1_row", "f1_micro", "auprc", "fmax", "smin")


@dataclass(frozen=True)
class Run:
    """All that a section can draw on."""

    evaluator: Evaluator
    measured: Sequence[Measured]
    found: Findings
    by_namespace: Mapping[str, Findings] = field(default_factory=dict)

    @property
    def hierarchy(self) -> Hierarchy:
        return self.found.plan.hierarchy

    def roles(self) -> Iterator[tuple[str, Measured, Outcome]]:
        yield "prediction", self.measured[0], self.found.prediction
        if self.found.other is not None:
            yield "against", self.measured[1], self.found.other


@dataclass(frozen=True)
class Section:
    title: str
    lead: str
    table: Listing
    remarks: Sequence[tuple[Part, ...]] = ()
    data: Mapping[str, Any] = field(default_factory=dict)
    """Its keys in the dict."""


def heading(run: Run) -> Iterator[str]:
    yield f"{counted(len(run.found.rows), 'row')} over {counted(len(run.hierarchy), 'label')}"
    if (truth := run.found.plan.truth).summary:
        yield f"{truth.summary}; {truth.assumption}"
    for role, each, _ in run.roles():
        yield f"{role}: {each.name} ({each.decided_by})"
        if each.without_truth or each.without_prediction:
            yield (
                f"  {counted(each.without_truth, 'id')} without truth, "
                f"{counted(each.without_prediction, 'true id')} without a prediction"
            )


def measures(run: Run) -> Section:
    found = run.found
    interval = f"{found.plan.resampling.confidence * 100:g}% interval"
    columns = {"prediction": found.prediction, "empty": found.empty}
    columns |= {} if found.other is None else {"against": found.other}
    head = ["measure", "prediction", interval, *list(columns)[1:]]
    head += [] if found.other is None else ["difference", interval, "p"]
    rows = []
    for name in {name: None for outcome in columns.values() for name in outcome.measures}:
        ours, *others = (each.measures.get(name, Interval(np.nan)) for each in columns.values())
        row = [name, number(ours.value), span(ours), *(number(each.value) for each in others)]
        if (gap := found.differences.get(name)) is not None:
            row += [number(gap.value), span(gap), number(gap.p_value)]
        rows.append(row + [""] * (len(head) - len(row)))
    lead = "Intervals come from resampling the rows. The empty prediction is there as a baseline."
    table = Listing(head, rows, numeric=head[1:])
    return Section("Measures", lead, table, list(_remarks(run)), _document(run))


def namespaces(run: Run) -> Section | None:
    if not (parts := run.by_namespace):
        return None
    data = {name: _in_namespace(found, len(run.found.rows)) for name, found in parts.items()}
    rows = [
        [title, *(f"{each[key]:,}" for each in data.values())]
        for title, key in (("rows", "rows"), ("left out", "without_truth"))
    ]

    def add(title: str, name: str, columns: list[Mapping[str, Interval]]) -> None:
        if all(name in each for each in columns):
            cells = (f"{number(each[name].value)} {span(each[name])}".strip() for each in columns)
            rows.append([title, *cells])

    for name in _BY_NAMESPACE:
        add(name, name, [found.prediction.measures for found in parts.values()])
        add("  difference", name, [found.differences for found in parts.values()])
    lead = "Each is measured alone, as in CAFA, on the rows that have truth in it."
    table = Listing(["namespace", *parts], rows, numeric=list(parts))
    return Section("Namespaces", lead, table, (), {"namespaces": data})


def _in_namespace(found: Findings, rows: int) -> dict[str, Any]:
    part: dict[str, Any] = {"rows": len(found.rows), "without_truth": rows - len(found.rows)}
    part["measures"] = _intervals(found.prediction.measures)
    if (scores := found.prediction.scores) is not None:
        part |= {name: getattr(scores, name) for name in ("fmax_threshold", "smin_threshold")}
    if found.other is not None:
        part["against"] = _intervals(found.other.measures)
        part["difference"] = _intervals(found.differences)
    return part


def guarantee(run: Run) -> Section | None:
    if (promise := run.measured[0].promise) is None:
        return None
    certificate, found = promise.certificate, list(promise.achieved())
    guarantee, is_each = certificate.guarantee, certificate.by_label is not None
    measure, level, verb = guarantee.measure, guarantee.level, certificate.verb
    if is_each:
        found.sort(key=lambda each: (not each.falls_short, np.nan_to_num(each.mean.value, nan=2)))
    interval = f"{run.found.plan.resampling.confidence * 100:g}% interval"
    head, rows, records = ["guarantee", "rows", "promised", "achieved", interval, verb], [], []
    key, word = ("label", "of") if is_each else ("group", "in")
    short = []
    for own, count, mean, falls_short, answered in found:
        name = measure if own is None else f"{measure} {word} {own}"
        rows.append(
            [name, f"{count:,}", number(level), number(mean.value), span(mean), number(answered)]
        )
        figures = {"rows": count, "achieved": mean.value, "low": mean.low, "high": mean.high}
        records.append({key: own, **figures, "falls_short": falls_short, verb: answered})
        short += [name] * falls_short
    doubt = "these rows may not be drawn like the held-out ones"
    if certificate.has_older_count:
        doubt = "it was certified with the rows that are not counted here; fit the decoder again"
    remarks: list[tuple[Part, ...]] = [(str(certificate),)]
    for name in short[:MOST_LISTED]:
        remarks.append((printable(f"{name} is below the promise beyond chance: {doubt}."),))
    data = {"statement": str(certificate), "measure": measure, "promised": level} | records[0]
    data.pop("group", None)
    data |= {"groups": [] if is_each else records[1:]} | ({"labels": records} if is_each else {})
    among = {
        "true": "the rows with a true label",
        "answered": f"the rows {verb}",
        "all": "all rows",
    }
    lead = (
        f"{'The labels that are worst off. ' * is_each}It counts {among[guarantee.counts]}, and is "
        "a fair test only on rows that the decoder was not fitted on."
    )
    table = Listing(head, rows[:MOST_LISTED] if is_each else rows, numeric=head[1:])
    return Section("Guarantee", lead, table, remarks, {"guarantee": data})


def levels(run: Run) -> Section:
    columns = level_columns(run.found.prediction, run.hierarchy)
    rows = [list(map(number, row)) for row in zip(*columns.values(), strict=True)]
    table = Listing(list(columns), rows, numeric=list(columns)[1:])
    return Section("Levels", "Roots are at level 1.", table)


def worst_nodes(run: Run) -> Section:
    h, counts = run.hierarchy, run.found.prediction.node_counts
    missed, false = (_whole(part - counts.hits) for part in (counts.true, counts.predicted))
    columns = {
        "level": h.graph.depths,
        "true": _whole(counts.true),
        "false negatives": missed,
        "false positives": false,
        "precision": counts.precision(np.nan),
        "recall": counts.recall(np.nan),
    }
    rows = [
        [with_name(h.nodes[node], h), *(number(column[node]) for column in columns.values())]
        for node in _largest(missed + false)
    ]
    table = Listing(["label", *columns], rows, numeric=columns)
    return Section("Worst nodes", "The labels with the most wrong decisions.", table)


def worst_rows(run: Run) -> Section:
    found, kept, h = run.found, run.measured[0].worst, run.hierarchy
    columns, rows = row_columns(found.prediction), []
    predicted = dict(zip(kept.rows.tolist(), dense(kept.values, bool), strict=True))
    for at in _largest(columns["loss"]):
        row = int(found.rows[at])
        truth = found.plan.truth[np.array([row])]
        true = dense(truth.labels, bool)[0]
        labels = truth.where_known(predicted[row][None])[0]
        numbers = (number(column[at]) for column in columns.values())
        wrong = (_listed(true & ~labels, h), _listed(labels & ~true, h))
        rows.append([str(run.evaluator.ids[row]), *numbers, *wrong])
    table = Listing(["id", *columns, "missed labels", "false labels"], rows, numeric=columns)
    return Section("Worst rows", "The rows with the highest loss.", table)


Makers = tuple[Callable[[Run], Section | None], ...]

SUMMARY: Makers = (measures, namespaces, guarantee, levels)
"""Printed, and at the top of the report."""
DETAILS: Makers = (worst_nodes, worst_rows)
"""In the report alone, below the plots."""


def level_columns(outcome: Outcome, h: Hierarchy) -> dict[str, Any]:
    columns = {"level": np.arange(h.depth) + 1} | _count_columns(outcome.node_counts.by_level(h))
    if outcome.scores is not None:
        columns["calibration_error"] = outcome.scores.reliability_by_level.error
        columns["calibration_error_scored"] = outcome.scores.scored_by_level.error
    return columns


def node_columns(outcome: Outcome, h: Hierarchy) -> dict[str, Any]:
    return {"label": [str(node) for node in h]} | _count_columns(outcome.node_counts)


def row_columns(outcome: Outcome) -> dict[str, Array]:
    risks = {} if outcome.row_risks is None else {"risk": outcome.row_risks}
    return {"loss": outcome.row_losses["loss"]} | risks


def number(value: Any) -> str:
    if isinstance(value, np.integer):
        return f"{value:,}"
    return "" if math.isnan(value) else f"{value:.1e}" if 0 < abs(value) < 1e-4 else f"{value:.4f}"


def span(interval: Interval) -> str:
    return "" if math.isnan(interval.low) else f"[{number(interval.low)}, {number(interval.high)}]"


def _remarks(run: Run) -> Iterator[tuple[Part, ...]]:
    plan = run.found.plan
    if plan.truth.is_partial.any():
        yield (
            "Unknown labels are left out; deeper rows stand for the coarse ones of their clade.",
        )
    for role, each, outcome in run.roles():
        if each.method and outcome.row_risks is None:
            yield (f"{role}: the risk is left out, as it is not of the same labels as the loss.",)
        if outcome.measures["invalid_share"].value:
            yield (f"{role}: invalid rows gain their ancestors, except in the losses.",)
        if (scores := outcome.scores) is None:
            continue
        kind = "weighted " if plan.weighted else ""
        yield (
            f"{role}: {kind}fmax is at the threshold {scores.fmax_threshold:g}, "
            f"and smin at {scores.smin_threshold:g}.",
        )
        if scores.incoherent_rows:
            yield (
                f"{role}: a label outscores its parent in {counted(scores.incoherent_rows, 'row')}"
                ". To give each the highest score below it, use ",
                Option("repair", "max"),
                ".",
            )
        if scores.auprc_is_binned:
            yield (f"{role}: auprc is from binned scores, as there are too many distinct ones.",)
    if left_out := ", ".join(plan.losses_left_out):
        yield f"Left out as slow here: {left_out}; see ", Option("all_losses"), "."


def _document(run: Run) -> dict[str, Any]:
    found, plan = run.found, run.found.plan
    ours, *theirs = (_described(each, outcome, run.hierarchy) for _, each, outcome in run.roles())
    document = {
        "rows": len(found.rows),
        "nodes": len(run.hierarchy),
        "bootstrap": asdict(plan.resampling),
        "losses_left_out": plan.losses_left_out,
        "weighted": plan.weighted,
        "truth": {
            "partial_rows": int(plan.truth.is_partial.sum()),
            "coarse_rows": int(plan.truth.is_coarse.sum()),
            "summary": plan.truth.summary,
            "assumption": plan.truth.assumption,
        },
        "prediction": ours,
        "empty": {"measures": _intervals(found.empty.measures)},
    }
    if theirs:
        document |= {"against": theirs[0], "difference": _intervals(found.differences)}
    return document


def _described(measured: Measured, outcome: Outcome, h: Hierarchy) -> dict[str, Any]:
    part: dict[str, Any] = {
        "file": measured.name,
        "decided_by": measured.decided_by,
        "without_truth": measured.without_truth,
        "without_prediction": measured.without_prediction,
        "measures": _intervals(outcome.measures),
        "levels": _records(level_columns(outcome, h)),
    }
    if (scores := outcome.scores) is not None:
        names = ("fmax_threshold", "smin_threshold", "auprc_is_binned", "incoherent_rows")
        part |= {name: getattr(scores, name) for name in names}
        part["reliability"] = _bins(scores.reliability)
        by_level = vars(scores.reliability_by_level).values()
        for level, *sums in zip(part["levels"], *by_level, strict=True):
            level["reliability"] = _bins(Reliability(*sums))
    nodes = _records(node_columns(outcome, h))
    return part | {"nodes": [node for node in nodes if node["true"] or node["predicted"]]}


def _intervals(measures: Mapping[str, Interval]) -> dict[str, Any]:
    return {name: asdict(interval) for name, interval in measures.items()}


def _count_columns(counts: Counts) -> dict[str, Any]:
    ratios = {"precision": counts.precision, "recall": counts.recall, "f1": counts.f_score}
    wholes = {name: _whole(part) for name, part in vars(counts).items()}
    return wholes | {name: ratio(np.nan) for name, ratio in ratios.items()}


def _whole(counts: Array) -> Array:
    """Counts are weighted where some truth is coarse, and are shown rounded."""
    return counts.round().astype(np.int64)


def _bins(bins: Reliability) -> list[dict[str, Any]]:
    limits = {"low": bins.edges[:-1], "high": bins.edges[1:], "count": _whole(bins.count)}
    return _records(limits | {"mean_score": bins.mean_score, "frequency": bins.frequency})


def _records(columns: dict[str, Any]) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _largest(values: Array) -> Array:
    order = np.argsort(-values, kind="stable")[:MOST_LISTED]
    return order[values[order] > 0]


def _listed(chosen: Array, h: Hierarchy) -> str:
    """The most general first, since a mistake there brings the others with it."""
    nodes = np.flatnonzero(chosen)
    nodes = nodes[np.argsort(h.graph.depths[nodes], kind="stable")]
    return abridged([with_name(h.nodes[node], h) for node in nodes], ", ", _LABELS_SHOWN)
