"""What a hierarchy or score file was read as, and what is wrong with it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np
from scipy import sparse

from hierisk._core.arrays import is_sparse
from hierisk.errors import HieriskError, Part, collecting
from hierisk.io.columns import Columns, is_heading, is_number
from hierisk.io.hierarchy import load_hierarchy
from hierisk.io.scores import ScoreOptions, open_scores, score_format
from hierisk.io.scores.layout import DOUBTS, open_score_table
from hierisk.io.scores.pairs import json_pairs
from hierisk.io.source import Source, open_source
from hierisk.pipeline import Batch
from hierisk.spaces.hierarchy import Hierarchy

_SEPARATORS = {"\t": "tab", ",": "comma", ";": "semicolon", " ": "spaces"}
_ENCODINGS = {"utf-8-sig": "utf-8 with a byte-order mark", "cp1252": "windows-1252"}
_FATAL = "errors that stopped the reading"
_IMPLAUSIBLE = "doubts about the hierarchy"
_LINKS = re.compile(r'(?i)"(?:child\w*|parent\w*|sub\w*|edges|@\w+)"\s*:')
_ROUNDING = 1e-9
_BATCH_TESTS = 2**22


Message = tuple[Part, ...]
Kind = Literal["auto", "hierarchy", "scores"]


@dataclass
class Fault:
    kind: str
    count: int
    first: Message


@dataclass
class Report:
    facts: dict[str, Any] = field(default_factory=dict)
    problems: dict[str, Fault] = field(default_factory=dict)

    @property
    def stopped(self) -> bool:
        """Whether an error kept the file from being read to its end."""
        return _FATAL in self.problems

    def doubt(self, doubts: Sequence[Message]) -> None:
        for parts in doubts:
            self.complain(_IMPLAUSIBLE, 1, *parts)

    def complain(self, kind: str, count: int, *parts: Part) -> None:
        self.problems.setdefault(kind, Fault(kind, 0, parts)).count += count


def inspect_file(
    path: str,
    kind: Kind,
    hierarchy_file: str | None,
    hierarchy_options: Mapping[str, Any],
    score_options: ScoreOptions,
) -> Report:
    """Read a hierarchy, or scores against `hierarchy_file`, and report errors instead of raising.

    `hierarchy_options` are keywords of `load_hierarchy`, for whichever file is the hierarchy.
    """
    report = Report()
    with open_source(path, arrays=kind != "hierarchy") as source:
        if kind == "auto":
            kind = "scores" if _holds_scores(source) else "hierarchy"
        report.facts.update(file=source.name, kind=kind, **_describe_source(source))
        try:
            if kind == "hierarchy":
                _inspect_hierarchy(source, hierarchy_options, report)
            elif hierarchy_file is None:
                _inspect_scores(source, None, score_options, report)
            else:
                hierarchy, *_, doubts = load_hierarchy(hierarchy_file, **hierarchy_options)
                report.doubt(doubts)
                _inspect_scores(source, hierarchy, score_options, report)
                report.facts.update(hierarchy=hierarchy_file, **_describe_hierarchy(hierarchy))
        except HieriskError as error:
            report.complain(_FATAL, 1, *error.parts)
    return report


def _inspect_hierarchy(source: Source, options: Mapping[str, Any], report: Report) -> None:
    report.facts.update(format=None, guessed=None, plausible=None, separator=None)
    hierarchy, format, columns, doubts = load_hierarchy(source, **options)
    report.doubt(doubts)
    is_named = options.get("format", "auto") != "auto"
    is_told = is_named or options.get("parent_column") or options.get("level_columns")
    report.facts.update(format=format, guessed=not is_told, plausible=not doubts)
    report.facts.update(_describe_columns(columns), **_describe_hierarchy(hierarchy))


def _holds_scores(source: Source) -> bool:
    """Whether a file reads as no hierarchy, and has fractions where scores would be."""
    format, options = score_format(source), ScoreOptions(layout="long")
    if format in ("array", "fasttext"):
        return True
    with collecting(lambda _: None), suppress(HieriskError):
        with suppress(HieriskError):
            if format == "table":
                _, found, columns, _ = load_hierarchy(source, lookalikes=False)
                names = columns.table.names if columns and found == "levels" else []
                return any(is_heading(name, "score") for name in names)
        opened = json_pairs if format == "json" else partial(open_score_table, matcher=None)
        table = opened(source, options=options)
        is_ontology = format == "json" and _LINKS.search(source.start)
        return not is_ontology and any(
            is_number(c) and not c.isalnum() for c in table.sample(table.width - 1)
        )
    return False


def _describe_source(source: Source) -> dict[str, Any]:
    encoding = source.encoding and _ENCODINGS.get(source.encoding, source.encoding)
    return {"stored_as": "gzip, " * source.is_gzip + source.kind, "encoding": encoding}


def _describe_columns(columns: Columns | None) -> dict[str, Any]:
    if columns is None or columns.table.layout is not None:
        return {}
    table = columns.table
    separator = table.delimiter and _SEPARATORS.get(table.delimiter, table.delimiter)
    return {"separator": separator, "header": table.has_header, **columns.chosen()}


def _describe_hierarchy(hierarchy: Hierarchy) -> dict[str, Any]:
    graph = hierarchy.graph
    return {
        "shape": "tree" if hierarchy.is_tree else f"{hierarchy.rule.upper()}-DAG",
        "nodes": len(hierarchy),
        "edges": len(graph.edges),
        "depth": hierarchy.depth,
        "roots": int(graph.is_root.sum()),
        "leaves": int(graph.is_leaf.sum()),
        "isolated_nodes": int((graph.is_root & graph.is_leaf).sum()),
        "nodes_with_several_parents": int((graph.parent_count > 1).sum()),
        "aliases": len(hierarchy.aliases),
    }


def _inspect_scores(
    source: Source, hierarchy: Hierarchy | None, options: ScoreOptions, report: Report
) -> None:
    facts = report.facts
    fields = "format", "separator", "header", "id_column", "label_column", "score_column"
    facts.update(dict.fromkeys(fields), guessed=_is_guess(source, options), plausible=None)
    facts["format"] = score_format(source)
    coherence = None if hierarchy is None else _Coherence(hierarchy)
    options = replace(options, complain=report.complain)
    with open_scores(source, hierarchy, options) as scores:
        facts.update(_describe_columns(scores.columns))
        facts.update(layout=None, rows=0, labels=0, scores=0, lowest=None, highest=None)
        used = np.zeros(len(scores.nodes), dtype=bool)
        for batch in scores.batches():
            _measure(batch, facts, used)
            if coherence is not None:
                coherence.check(batch, report)
    facts["plausible"] = not report.problems.keys() & {
        DOUBTS,
        "scores that are not numbers",
        "repeated ids",
    }


def _is_guess(source: Source, options: ScoreOptions) -> bool:
    """Whether the file, and not the caller, told which column holds what."""
    given = options.table
    others = options.layout == "wide" or None not in (given.label_column, given.score_column)
    return not source.holds_arrays and not (others and given.id_column is not None)


def _measure(batch: Batch, facts: dict[str, Any], used: Any) -> None:
    values: Any = batch.values
    long = is_sparse(values)
    used[values.indices if long else ~np.isnan(values).all(axis=0)] = True
    cells = values.data if long else values
    numbers = cells[~np.isnan(cells)]
    facts.update(layout="long" if long else "wide", labels=int(used.sum()))
    facts["rows"] += len(batch.ids)
    facts["scores"] += numbers.size
    if numbers.size:
        before = [facts[end] for end in ("lowest", "highest") if facts[end] is not None]
        ends = [float(numbers.min()), float(numbers.max()), *before]
        facts.update(lowest=min(ends), highest=max(ends))


class _Coherence:
    """Each test takes from a node's score that of a parent; under OR, those of all its parents."""

    def __init__(self, hierarchy: Hierarchy) -> None:
        self._nodes, graph = hierarchy.nodes, hierarchy.graph
        self._parents, children = graph.edges.T
        if graph.any_parent:
            self._children, self._test_of_edge = np.unique(children, return_inverse=True)
        else:
            self._children, self._test_of_edge = children, np.arange(len(children))
        tests = len(self._children)
        signs = np.repeat([1.0, -1.0], [tests, len(children)])
        nodes = np.concatenate([self._children, self._parents])
        columns = np.concatenate([np.arange(tests), self._test_of_edge])
        self._tests = sparse.csr_array((signs, (nodes, columns)), shape=(graph.size, tests))

    def check(self, batch: Batch, report: Report) -> None:
        step = max(1, _BATCH_TESTS // max(1, len(self._children)))
        for start in range(0, len(batch.ids), step):
            excess = batch.values[start : start + step] @ self._tests
            rows, tests = (excess > _ROUNDING).nonzero()
            if len(rows):
                first = self._explain(batch, start + int(rows[0]), tests[0])
                report.complain("rows with incoherent scores", len(np.unique(rows)), first)

    def _explain(self, batch: Batch, row: int, test: int) -> str:
        def scored(node: int) -> str:
            return f"{self._nodes[node]!r} ({batch.values[row, node]:g})"

        parents = " + ".join(map(scored, self._parents[self._test_of_edge == test]))
        return (
            f"id {batch.ids[row]!r}: {scored(self._children[test])} scores above its parent "
            f"{parents}. hierisk decode gives valid labels all the same"
        )
