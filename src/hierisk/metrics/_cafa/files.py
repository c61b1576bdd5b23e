"""The ontology, truth, predictions and information accretion, with counts of what is dropped."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hierisk.errors import HieriskError, counted, warn
from hierisk.io.obo import parse_obo
from hierisk.io.source import open_source
from hierisk.metrics._cafa.words import WordRows, read_annotations, read_rows
from hierisk.metrics._curves import Ints, reached

_FRAME = (b"AUTHOR", b"MODEL", b"KEYWORDS", b"ACCURACY", b"END")
_UNKNOWN, _SKIPPED, _MISSING = -1, -2, -3


@dataclass(frozen=True)
class Neighbours:
    """The ends of the edges that leave each term."""

    counts: Ints
    starts: Ints
    ends: Ints

    @classmethod
    def of(cls, tails: Ints, heads: Ints, terms: int) -> Neighbours:
        counts = np.bincount(tails, minlength=terms)
        return cls(counts, np.cumsum(counts) - counts, heads[np.argsort(tails)])

    def follow(self, terms: Ints) -> tuple[Ints, Ints]:
        """The neighbours of all `terms`, end to end, and how many each term has."""
        counts = self.counts[terms]
        places = np.repeat(self.starts[terms] + counts - np.cumsum(counts), counts)
        return self.ends[places + np.arange(len(places))], counts


@dataclass(frozen=True)
class TermGraph:
    """An ontology as CAFA sees it: no edge joins two namespaces.

    Terms are numbered by depth, which is the length of the longest path from a root.
    `spaces.graph.Graph` would load SciPy, which the command otherwise does without.
    """

    numbers: dict[bytes, int]
    """The number of each id."""
    aliases: dict[bytes, int]
    """The number of the term that each alt_id stands for."""
    namespaces: list[str]
    namespace_of: Ints
    parents: Neighbours
    first_as_deep: Ints
    """For each term, the lowest number of a term at its depth."""


def read_graph(path: str) -> TermGraph:
    with open_source(path, whole=True) as source:
        ontology = parse_obo(source, ("is_a", "part_of"), definitions=False)
    ids = ontology.ids
    namespaces = {name: code for code, name in enumerate(dict.fromkeys(ontology.namespaces))}
    namespace_of = np.fromiter(map(namespaces.get, ontology.namespaces), np.int32, len(ids))
    if ontology.dangling:
        lost = counted(len(ontology.dangling), "edge")
        warn(f"{path}: dropped {lost} whose parent is unknown or obsolete")
    parents, children = ontology.edges.T
    within = namespace_of[parents] == namespace_of[children]
    if not within.all():
        warn(f"{path}: dropped {counted(int((~within).sum()), 'edge')} between namespaces")
    parents, children = parents[within], children[within]

    depths = _depths(parents, children, len(ids))
    if depths.min() < 0:
        raise HieriskError(f"{path}: {ids[depths.argmin()]} lies on or below a cycle")
    order = np.argsort(depths, kind="stable")
    number = np.argsort(order)
    numbers = dict(zip(map(str.encode, ids), number.tolist(), strict=True))
    return TermGraph(
        numbers,
        {alias.encode(): numbers[term.encode()] for alias, term in ontology.alt_ids.items()},
        [name or "default" for name in namespaces],
        namespace_of[order],
        Neighbours.of(number[children], number[parents], len(ids)),
        np.searchsorted(depths[order], depths[order]),
    )


def _depths(parents: Ints, children: Ints, terms: int) -> Ints:
    """The depth of each term, or -1 where a cycle leaves it without one."""
    below = Neighbours.of(parents, children, terms)
    waiting = np.bincount(children, minlength=terms)
    depths = np.full(terms, -1)
    ready, depth = np.flatnonzero(waiting == 0), 0
    while len(ready):
        depths[ready] = depth
        reached, times = np.unique(below.follow(ready)[0], return_counts=True)
        waiting[reached] -= times
        ready, depth = reached[waiting[reached] == 0], depth + 1
    return depths


class Cells(NamedTuple):
    """Pairs of a target and a term. A grade is 1 plus the number of thresholds that is met."""

    targets: Ints
    terms: Ints
    grades: Ints

    def take(self, which: Ints | NDArray[np.bool_] | slice) -> Cells:
        return Cells(*(column[which] for column in self))


@dataclass
class _Log:
    """How many lines of a file met each fate, and the first that did."""

    counts: Counter[str] = field(default_factory=Counter)
    firsts: dict[str, int] = field(default_factory=dict)

    def add(self, fate: str, lines: Ints) -> None:
        if len(lines):
            self.counts[fate] += len(lines)
            self.firsts.setdefault(fate, lines[0])

    def tell(self, path: str) -> None:
        for fate, count in self.counts.items():
            warn(f"{path}: {fate.format(counted(count, 'line'))} (first: line {self.firsts[fate]})")


class Reader:
    """Reads the truth, then other files about its targets."""

    def __init__(
        self, graph: TermGraph, truth_file: str, threads: int, evidence: Collection[str] = ()
    ) -> None:
        self.graph, self.threads, self._evidence = graph, threads, evidence
        # An alt_id is numbered past the terms, so that one look-up also tells that it is one.
        size = len(graph.numbers)
        aliases = {alias: size + term for alias, term in graph.aliases.items()}
        self._terms = {b"Text": _SKIPPED, b"": _MISSING} | aliases | graph.numbers
        self._targets = dict.fromkeys(_FRAME, _SKIPPED)
        self.truth = _joined(self._read_truth(truth_file))
        if not len(self.truth.terms):
            raise HieriskError(f"{truth_file}: no line holds a target, then a term of the ontology")
        self._has_truth = np.zeros((len(self._targets), len(graph.namespaces)), dtype=bool)
        self._has_truth[self.truth.targets, graph.namespace_of[self.truth.terms]] = True

    def known(self, path: str) -> Cells:
        return _joined(self._read_about_targets(path, None))

    def predictions(self, path: str, thresholds: NDArray[np.float64]) -> Cells:
        """The positive scores, in the order of the file."""
        return _joined(self._read_about_targets(path, thresholds))

    def of_interest(self, path: str) -> NDArray[np.bool_]:
        listed, log = np.zeros(len(self.graph.numbers), bool), _Log()
        for rows in read_rows(path, 1, self.threads):
            terms = rows.columns[0].look_up(self.graph.aliases | self.graph.numbers)
            log.add("dropped {} whose term is unknown or obsolete", rows.lines[terms < 0])
            listed[terms[terms >= 0]] = True
        if not listed.any():
            raise HieriskError(f"{path}: no line begins with a term of the ontology")
        log.tell(path)
        return listed

    def information(self, path: str) -> NDArray[np.float64]:
        weights = np.full(len(self.graph.numbers), np.nan)
        log = _Log()
        for rows in read_rows(path, 2, self.threads):
            ids, numbers = rows.columns
            terms, values = ids.look_up(self.graph.numbers), numbers.values()[numbers.groups]
            kept = terms >= 0
            log.add("dropped {} whose term is unknown, obsolete or an alt_id", rows.lines[~kept])
            rows.refuse(kept & (values < 0), 1, "a number that is not negative")
            rows.refuse(kept & ~np.isfinite(values), 1, "a finite number")
            weights[terms[kept]] = values[kept]
        missing = np.isnan(weights)
        if missing.all():
            raise HieriskError(f"{path}: no line holds a term of the ontology, then a number")
        log.tell(path)
        if missing.any():
            warn(f"{path}: gave weight 0 to {counted(int(missing.sum()), 'unlisted term')}")
        return np.nan_to_num(weights)

    def _read_truth(self, path: str) -> Iterator[Cells]:
        log = _Log()
        for rows in read_annotations(path, self.threads, self._evidence, insist=True):
            for target in rows.columns[0].words:
                self._targets.setdefault(target, len(self._targets))
            targets, terms = self._pairs(rows, log)
            yield Cells(targets, terms, np.ones_like(terms)).take(terms >= 0)
        log.tell(path)

    def _read_about_targets(
        self, path: str, thresholds: NDArray[np.float64] | None
    ) -> Iterator[Cells]:
        log = _Log()
        for rows in (
            read_annotations(path, self.threads, self._evidence)
            if thresholds is None
            else read_rows(path, 3, self.threads)
        ):
            targets, terms = self._pairs(rows, log)
            kept = (terms >= 0) & (targets >= 0)
            kept[kept] = self._has_truth[targets[kept], self.graph.namespace_of[terms[kept]]]
            log.add(
                "dropped {} whose target has no truth in the term's namespace",
                rows.lines[(terms >= 0) & ~kept],
            )
            grades = np.ones_like(terms)
            if thresholds is not None:
                values, groups = rows.columns[2].values(), rows.columns[2].groups
                scores = values[groups]
                rows.refuse(kept & np.isnan(scores), 2, "a score")
                log.add("kept {} with a score above 1", rows.lines[kept & (scores > 1)])
                log.add("dropped {} with a score of 0 or less", rows.lines[kept & (scores <= 0)])
                kept &= scores > 0
                grades += reached(values, thresholds)[groups]
            yield Cells(targets, terms, grades).take(kept)
        log.tell(path)

    def _pairs(self, rows: WordRows, log: _Log) -> tuple[Ints, Ints]:
        """The target and the term of each row; negative where there is none."""
        targets, terms = (
            rows.columns[0].look_up(self._targets),
            rows.columns[1].look_up(self._terms),
        )
        terms[targets == _SKIPPED] = _SKIPPED
        rows.refuse((terms == _MISSING) & (targets >= 0), 1, "a term after a space")
        log.add("skipped {} of submission header, END or Text", rows.lines[terms == _SKIPPED])
        log.add("skipped {} of one word", rows.lines[terms == _MISSING])
        log.add("dropped {} whose term is unknown or obsolete", rows.lines[terms == _UNKNOWN])
        aliased = terms >= len(self.graph.numbers)
        log.add("mapped an alt_id in {}", rows.lines[aliased])
        terms[aliased] -= len(self.graph.numbers)
        return targets, terms


def _joined(parts: Iterator[Cells]) -> Cells:
    return Cells(*map(np.concatenate, zip(*parts, strict=True)))
