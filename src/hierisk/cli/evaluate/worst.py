"""Tables of the nodes and the rows that did worst."""

from __future__ import annotations

import numpy as np

from hierisk._core.arrays import Array, dense
from hierisk._core.display import abridged, with_name
from hierisk.cli.evaluate.examples import MOST_LISTED
from hierisk.cli.evaluate.render import number
from hierisk.cli.evaluate.run import Report
from hierisk.spaces.hierarchy import Hierarchy

_LABELS_SHOWN = 5


def worst_nodes(report: Report) -> list[list[str]]:
    h, counts = report.evaluation.hierarchy, report.evaluation.prediction.node_counts
    missed, false = counts.true - counts.hits, counts.predicted - counts.hits
    columns = {
        "level": h.graph.depths,
        "true": counts.true,
        "missed": missed,
        "false alarms": false,
        "precision": counts.precision(np.nan),
        "recall": counts.recall(np.nan),
    }
    rows = [
        [with_name(h.nodes[node], h), *(number(column[node]) for column in columns.values())]
        for node in _largest(missed + false)
    ]
    return [["label", *columns], *rows]


def worst_rows(report: Report) -> list[list[str]]:
    found, kept = report.evaluation, report.examples.worst
    h, losses, risks = found.hierarchy, found.prediction.row_losses, found.prediction.row_risks
    columns = {"loss": losses["loss"]} | ({} if risks is None else {"risk": risks})
    predicted = dict(zip(kept.rows.tolist(), dense(kept.values, bool), strict=True))
    table = [["id", *columns, "missed labels", "false labels"]]
    for at in _largest(losses["loss"]):
        row = found.rows[at]
        true = dense(report.examples.truth[[row]], bool)[0]
        # The rows that --unpredicted counts as empty were never read.
        labels = predicted.get(row, np.zeros_like(true))
        numbers = (number(column[at]) for column in columns.values())
        wrong = (_listed(true & ~labels, h), _listed(labels & ~true, h))
        table.append([report.id_of(row), *numbers, *wrong])
    return table


def _largest(values: Array) -> Array:
    order = np.argsort(-values, kind="stable")[:MOST_LISTED]
    return order[values[order] > 0]


def _listed(chosen: Array, h: Hierarchy) -> str:
    """The most general first, since a mistake there brings the others with it."""
    nodes = np.flatnonzero(chosen)
    nodes = nodes[np.argsort(h.graph.depths[nodes], kind="stable")]
    return abridged([with_name(h.nodes[node], h) for node in nodes], ", ", _LABELS_SHOWN)
