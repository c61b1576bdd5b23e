"""What a hierarchy or score file was read as, and what is wrong with it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import polars as pl
from scipy import sparse

from hierisk._core.arrays import is_sparse
from hierisk.errors import HieriskError, Part
from hierisk.io.hierarchy import headers, load_hierarchy
from hierisk.io.hierarchy.formats import Format, sure_format
from hierisk.io.hierarchy.lineages import open_lineages
from hierisk.io.hierarchy.request import Request
from hierisk.io.hierarchy.sheet import open_sheet
from hierisk.io.numbers import parse_numbers
from hierisk.io.scores import ScoreBatch, ScoreOptions, open_score_table, open_scores
from hierisk.io.scores.documents import holds_json_scores
from hierisk.io.scores.layout import DOUBTS
from hierisk.io.scores.pairs import pair_format
from hierisk.io.source import Source, no_notes, open_source
from hierisk.spaces.hierarchy import Hierarchy

_SEPARATORS = {"\t": "tab", ",": "comma", ";": "semicolon", " ": "spaces"}
_ENCODINGS = {"utf-8-sig": "utf-8 with a byte-order mark", "cp1252": "windows-1252"}
_FATAL = "errors that stopped the reading"
_IMPLAUSIBLE = "doubts about the hierarchy"
_ROUNDING = 1e-9
_BATCH_TESTS = 2**22


Message = tuple[Part, ...]
Kind = Literal["auto", "hierarchy", "scores"]


@dataclass
class Problem:
    kind: str
    count: int
    first: Message


@dataclass
class Report:
    facts: dict[str, Any] = field(default_factory=dict)
    notes: list[Message] = field(default_factory=list)
    problems: dict[str, Problem] = field(default_factory=dict)

    @property
    def stopped(self) -> bool:
        """Whether an error kept the file from being read to its end."""
        return _FATAL in self.problems

    def note(self, *parts: Part) -> None:
        self.notes.append(parts)

    def doubt(self, *parts: Part) -> None:
        self.complain(_IMPLAUSIBLE, 1, *parts)

    def complain(self, kind: str, count: int, *parts: Part) -> None:
        self.problems.setdefault(kind, Problem(kind, 0, parts)).count += count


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
    with open_source(path, arrays=kind != "hierarchy", note=report.note) as source:
        if kind == "auto":
            kind = "scores" if source.holds_arrays or _holds_scores(source) else "hierarchy"
        report.facts.update(file=source.name, kind=kind, **_describe_source(source))
        try:
            if kind == "hierarchy":
                _inspect_hierarchy(source, hierarchy_options, report)
            elif hierarchy_file is None:
                _inspect_scores(source, None, score_options, report)
            else:
                hierarchy = load_hierarchy(
                    hierarchy_file, **hierarchy_options, note=report.note, doubts=report.doubt
                )
                _inspect_scores(source, hierarchy, score_options, report)
                report.facts.update(hierarchy=hierarchy_file, **_describe_hierarchy(hierarchy))
        except HieriskError as error:
            report.complain(_FATAL, 1, *error.parts)
    return report


def _inspect_hierarchy(source: Source, options: Mapping[str, Any], report: Report) -> None:
    def describe(format: Format, request: Request) -> None:
        separator = None
        if format.is_table and not _is_document(source):
            opener = open_lineages if format.name == "lineages" else open_sheet
            separator = _separator_name(opener(request, quiet=True).separator, source)
        report.facts.update(
            format=format.name, guessed=request.is_guess, plausible=None, separator=separator
        )

    hierarchy = load_hierarchy(
        source, **options, note=report.note, doubts=report.doubt, chose=describe
    )
    report.facts.update(
        _describe_hierarchy(hierarchy), plausible=_IMPLAUSIBLE not in report.problems
    )


def _is_document(source: Source) -> bool:
    return source.kind == "text" and source.start().startswith(("{", "["))


def _holds_scores(source: Source) -> bool:
    """Whether a file is a table with a column of fractions, which a hierarchy has no use for."""
    if pair_format(source) is not None:
        return not _is_document(source) or holds_json_scores(source)
    if _is_document(source) or sure_format(Request(source, "and", None, no_notes)):
        return False
    try:
        names, *rows = open_score_table(source, no_notes).head
    except HieriskError:
        return False
    if len(names) < 2 or any("parent" in name.casefold() for name in names):
        return False
    if len(names) == 3 and headers.find(names[1:2], headers.LINEAGE) is not None:
        return False  # QIIME's table of taxa, with a confidence for each
    columns = zip(*(rows or [names]), strict=True)
    # Outline numbers such as 1.2 are fractions too, but they stand in the first column as well.
    first, *others = (parse_numbers(pl.Series(cells, dtype=pl.String)) for cells in columns)
    outline = np.any((first > 1) & (first % 1 > 0)) and len(others) == 1
    return not outline and any(
        2 * np.isfinite(numbers).sum() >= len(numbers) and np.any(np.modf(numbers)[0] ** 2 > 0)
        for numbers in others
    )


def _describe_source(source: Source) -> dict[str, Any]:
    stored = [*source.packing, *([] if "xlsx" in source.packing else [source.kind])]
    encoding = source.encoding and _ENCODINGS.get(source.encoding, source.encoding)
    return {"stored_as": ", ".join(stored), "encoding": encoding}


def _separator_name(separator: str | None, source: Source) -> str | None:
    if separator is None or "xlsx" in source.packing:
        return None
    return _SEPARATORS.get(separator, separator)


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

    def chose(separator: str | None = None, **found: Any) -> None:
        facts.update(found, separator=facts["separator"] or _separator_name(separator, source))

    coherence = None if hierarchy is None else _Coherence(hierarchy)
    options = replace(options, complain=report.complain, chose=chose)
    with open_scores(source, hierarchy, options=options, note=report.note) as scores:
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
    """Whether the content told which column holds what."""
    others = options.layout == "wide" or None not in (options.label_column, options.score_column)
    return not source.holds_arrays and not (others and options.id_column is not None)


def _measure(batch: ScoreBatch, facts: dict[str, Any], used: Any) -> None:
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

    def check(self, batch: ScoreBatch, report: Report) -> None:
        step = max(1, _BATCH_TESTS // max(1, len(self._children)))
        for start in range(0, len(batch.ids), step):
            excess = batch.values[start : start + step] @ self._tests
            rows, tests = (excess > _ROUNDING).nonzero()
            if len(rows):
                first = self._explain(batch, start + int(rows[0]), tests[0])
                report.complain("rows with incoherent scores", len(np.unique(rows)), first)

    def _explain(self, batch: ScoreBatch, row: int, test: int) -> str:
        def scored(node: int) -> str:
            return f"{self._nodes[node]!r} ({batch.values[row, node]:g})"

        parents = " + ".join(map(scored, self._parents[self._test_of_edge == test]))
        return (
            f"id {batch.ids[row]!r}: {scored(self._children[test])} scores above its parent "
            f"{parents}. hierisk decode gives valid labels all the same"
        )
