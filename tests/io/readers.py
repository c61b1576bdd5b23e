"""A small table of each kind, its reader, and what it holds as plain Python values."""

from collections.abc import Callable
from typing import NamedTuple

import polars as pl
from scipy import sparse

import hierisk as hr
from hierisk.io.costs import read_costs
from hierisk.io.gaf import parse_gaf
from hierisk.io.scores import ScoreOptions, open_scores
from hierisk.io.source import open_source
from hierisk.io.truth import read_label_sets

IDS = ["01", "1.10", "NA", "null", "1e5", 'Zoé, "Z"']
EDGES = [("root", "NA"), ("root", "01"), ("root", "café"), ("café", 'a, "b"'), ("café", "1.10")]
H = hr.Hierarchy.from_edges(EDGES)
SCORES = {
    (id, node): (1 + (row + 3 * column) % 7) / 8
    for row, id in enumerate(IDS)
    for column, node in enumerate(H)
}
TRUTH = dict(zip(IDS, ["NA", "01", "café", "root", "NA", "01"], strict=True))
CLOSED = {(id, node) for id, label in TRUTH.items() for node in ("root", label)}


class Sample(NamedTuple):
    rows: list
    read: Callable
    expected: object
    header: bool = True


def cells(ids, matrix):
    found = sparse.coo_array(matrix)
    places = zip(*found.coords, found.data.tolist(), strict=True)
    return {(ids[int(row)], H.nodes[column]): value for row, column, value in places}


def scores(path):
    with open_scores(path, H, ScoreOptions()) as found:
        return {k: v for part in found.batches() for k, v in cells(part.ids, part.values).items()}


def truth(path):
    found = read_label_sets(path, H)
    listed = set(cells(found.ids.values, found.labels))
    return listed | {(id, "root") for id, _ in listed}


def edges(path):
    return set(hr.read_hierarchy(path).edges)


def features(path):
    X, y, _ = hr.read_dataset(path, hierarchy=H)
    rows = X.rows() if isinstance(X, pl.DataFrame) else X.tolist()
    return [sorted(map(str, row)) for row in rows], set(cells(IDS + IDS, y))


def _features_of(id):
    return [SCORES[id, "root"], SCORES[id, "NA"]]


_LONG = [[id, node, str(score)] for (id, node), score in reversed(SCORES.items())]
_PAIRS = [[id, label] for id, label in TRUTH.items()]
_COSTS = {node: SCORES["01", node] for node in H}
SAMPLES = {
    "wide scores": Sample(
        [["id", *H], *([id, *(str(SCORES[id, node]) for node in H)] for id in IDS)], scores, SCORES
    ),
    "long scores": Sample([["id", "label", "score"], *_LONG], scores, SCORES),
    "long scores, no header": Sample(_LONG, scores, SCORES, header=False),
    "long truth": Sample([["id", "label"], *_PAIRS], truth, CLOSED),
    "long truth, no header": Sample(_PAIRS, truth, CLOSED, header=False),
    "wide truth": Sample(
        [["id", *H], *([id, *(str(int((id, node) in CLOSED)) for node in H)] for id in IDS)],
        truth,
        CLOSED,
    ),
    "edges": Sample([["parent", "child"], *map(list, EDGES)], edges, set(EDGES)),
    "edges, no header": Sample(list(map(list, EDGES)), edges, set(EDGES), header=False),
    "ids and parents": Sample(
        [["id", "parent_id"], ["root", ""], *([child, parent] for parent, child in EDGES)],
        edges,
        set(EDGES),
    ),
    "features": Sample(
        [["id", "x", "y", "labels"], *([id, *map(str, _features_of(id)), TRUTH[id]] for id in IDS)],
        features,
        ([sorted(map(str, _features_of(id))) for id in IDS], CLOSED),
    ),
    "costs": Sample(
        [[node, str(cost)] for node, cost in _COSTS.items()],
        lambda path: read_costs(path, H),
        _COSTS,
        header=False,
    ),
}


def read_gaf(path, hierarchy, **options):
    with open_source(path) as source:
        return parse_gaf(source, hierarchy, **options)
