"""What the reader of each format is given, and the ways to build a hierarchy from what it finds."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice, pairwise
from typing import Any

from hierisk._core import limits
from hierisk.errors import (
    HieriskError,
    Option,
    Part,
    blaming,
    collecting,
    counted,
    listing,
    note,
    warn,
)
from hierisk.io.columns import Columns, TableOptions, folded
from hierisk.io.delimited import COMMENT
from hierisk.io.hierarchy import headers
from hierisk.io.obo import DEFAULT_RELATIONS
from hierisk.io.source import Source
from hierisk.io.tables import Block, Shape, Table, open_table
from hierisk.spaces.hierarchy import Hierarchy, Rule

PREFIX = "hierarchy_"
SEP = Option("path_separator", python="sep=")
SAMPLE_LINES = 5_000

NO_PARENT = frozenset({"0", "-1", "-", "null", "none", "nil", "nan", "na", "n/a", "\\n"})
"""What databases write for the parent of a root. A node of that name takes precedence."""

Lineage = tuple[str, ...]

_LONGEST_SAMPLED_LINE = 10_000
_JOINERS = ("/", " > ", " | ", " :: ")


def format_option(name: str | None = None) -> Option:
    return Option("hierarchy_format", name, python=f"format={name!r}" if name else "format=")


def column_option(role: str, column: int | None = None) -> Option:
    return TableOptions(prefix=PREFIX).option_for(role, column)


@dataclass
class Request:
    """A file with the caller's options, and what its reader has found out so far."""

    source: Source
    rule: Rule = "and"
    sep: str | None = None
    relations: tuple[str, ...] = DEFAULT_RELATIONS
    format: str = "auto"
    options: TableOptions = field(default_factory=lambda: TableOptions(prefix=PREFIX))
    columns: Columns | None = None
    """Those that were read, if the file is a table."""
    doubts: list[tuple[Part, ...]] = field(default_factory=list)
    """Every check that failed, even in a format that was named."""

    @property
    def is_told(self) -> bool:
        """Whether the caller named the format, or the columns that make the edges."""
        named = self.options.parent_column, self.options.level_columns
        return self.format != "auto" or named != (None, None)

    @cached_property
    def table(self) -> Table:
        """For the evidence alone: the file may be no table, so nothing is noted yet."""
        with collecting(lambda _: None):
            return self.open_table()

    def open_table(self, options: TableOptions | None = None) -> Table:
        shape: Shape = "rectangle"
        if self.format in ("levels", "outline") or self.options.level_columns is not None:
            shape = "outline" if self.format == "outline" else "ragged"
        return open_table(self.source, options or self.options, headers.known_names, shape=shape)

    def rows(self, columns: Columns) -> Block:
        """All rows of a table, once its columns are chosen."""
        self.columns = columns
        if columns.table.has_header:
            columns.note_spare()
        block = columns.table.read(noun="nodes")
        limits.EDGES.check(len(block), self.source.name)
        return block

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line that is neither empty nor a comment, with its number."""
        if self.source.kind != "text":
            table = self.open_table(TableOptions(header=self.source.kind == "parquet"))
            block = table.read(noun="nodes")
            rows = zip(*map(block.text, range(table.width)), strict=True)
            yield from enumerate(("\t".join(row).rstrip() for row in rows), 1)
            return
        is_comment = re.compile(COMMENT).fullmatch
        for number, line in enumerate(self.source.lines(), start=1):
            if line.strip().strip(',;"\t ') and not is_comment(line):
                yield number, line

    @cached_property
    def first_lines(self) -> list[str]:
        first = islice(self.lines(), SAMPLE_LINES)
        if lines := [line[:_LONGEST_SAMPLED_LINE] for _, line in first]:
            return lines
        raise self.error(" has no nodes, only comments or empty rows")

    def advice_on_codes(self) -> tuple[Part, ...]:
        """For a refused table in which a column is headed as codes, or has nested ones."""
        table = self.table
        cells = sorted(set(table.sample(0))) if table.width <= 2 or table.delimiter == " " else []
        nests = any(b.startswith(a) and re.search(r"\d", b) for a, b in pairwise(cells))
        if nests or any(folded(name).endswith("code") for name in table.names):
            return ". If each code begins with its parent's, pass ", format_option("codes")
        return ()

    def check_first_row(self, ends: Sequence[Collection[str]]) -> None:
        """A header with unknown names shares none with the other rows, while those share theirs.

        `ends` has, for each row, the nodes by which it could be linked to another.
        """
        columns = self.columns
        if columns is None or columns.table.has_header or self.options.header is not None:
            return
        first, *others = ends
        if not all(first) or not all(map(set(first).isdisjoint, others)):
            return
        uses = Counter(end for row in others for end in row if end)
        if 2 * sum(any(uses[end] > 1 for end in row) for row in others) > len(others):
            raise columns.refusal("nothing is linked to the first row", *self.options.header_advice)

    def note(self, *parts: Part) -> None:
        note(f"{self.source.name}: ", *parts)

    def doubt(self, *parts: Part) -> None:
        """What is probably a mistake, so that even a caller who asked for no notes is told."""
        self.doubts.append((f"{self.source.name}: ", *parts))
        warn(*self.doubts[-1])

    def implausible(self, *parts: Part) -> None:
        """Refuse a reading, unless the caller asked for it by name."""
        if not self.is_told:
            raise self.columns.refusal(*parts) if self.columns else self.error(": ", *parts)
        self.doubts.append((f"{self.source.name}: ", *parts))

    def error(self, *parts: Part) -> HieriskError:
        """An error whose message follows the name of the file."""
        return HieriskError(self.source.name, *parts)

    def build(
        self,
        pairs: Iterable[Sequence[Hashable]],
        nodes: Iterable[Hashable],
        **details: Mapping[Any, Any],
    ) -> Hierarchy:
        """`details` are the aliases, names and namespaces."""
        with blaming(self.source.name):
            bare = Hierarchy.from_edges(pairs, nodes=nodes, rule=self.rule)
        if not any(details.values()):
            return bare
        aliases = details.get("aliases", {})
        details["aliases"] = {alias: node for alias, node in aliases.items() if alias not in bare}
        return Hierarchy(bare.nodes, bare.graph.edges, self.rule, **details)

    def build_under(self, root: str, pairs: Sequence[Sequence[str]]) -> Hierarchy:
        """Build from edges among which `root` stands for the implicit root."""
        for parent, child in pairs:
            if child == root != parent:
                raise HieriskError(
                    f"{self.source.name}: {root!r} is the root, so it cannot be under {parent!r}"
                )
        nodes = dict.fromkeys(name for pair in pairs for name in pair if name != root)
        return self.build((pair for pair in pairs if pair[0] != root), nodes)

    def refuse_relations(self) -> None:
        if set(self.relations) != set(DEFAULT_RELATIONS):
            raise HieriskError(
                Option("relations"),
                f" applies only to OBO, OBO Graphs and RDF, and {self.source.name} is none of them",
            )


def from_lineages(
    lineages: Iterable[Lineage],
    request: Request,
    ids: Mapping[str, Lineage] | None = None,
    titles: Mapping[Lineage, str] | None = None,
) -> Hierarchy:
    """Nodes take their own names, or their paths if a name repeats; the other is an alias."""
    every = _with_ancestors(lineages, request)
    uses = Counter(lineage[-1] for lineage in every)
    repeated = [name for name, count in uses.items() if count > 1]
    sep = request.sep or _joiner(uses)
    paths = {lineage: sep.join(lineage) for lineage in every}
    if len(set(paths.values())) < len(paths):
        raise request.error(
            f": names hold {sep!r}, so two nodes have the same path; name another separator with ",
            SEP,
        )
    own = {lineage: lineage[-1] for lineage in every}
    if repeated:
        request.note(
            f"named each node by its path, since {counted(len(repeated), 'name')} "
            f"can be found in several places: {listing(repeated, 3)}"
        )
    by_path = bool(repeated or request.sep)
    node, other = (paths, own) if by_path else (own, paths)
    aliases = {other[each]: node[each] for each in every if uses[each[-1]] == 1}
    aliases |= {alias: node[lineage] for alias, lineage in (ids or {}).items()}
    names = {node[each]: title for each, title in (titles or {}).items()}
    names |= {paths[each]: each[-1] for each in every if by_path and paths[each] not in names}
    pairs = ((node[each[:-1]], node[each]) for each in every if len(each) > 1)
    return request.build(pairs, node.values(), aliases=aliases, names=names)


def _joiner(names: Iterable[str]) -> str:
    text = "\n".join(names)
    return next((sep for sep in _JOINERS if sep not in text), _JOINERS[0])


def _with_ancestors(lineages: Iterable[Lineage], request: Request) -> list[Lineage]:
    every: dict[Lineage, None] = {}
    most = limits.NODES.value
    for lineage in lineages:
        limits.NESTING.check(len(lineage), f"a path in {request.source.name}")
        missing = []
        while lineage and lineage not in every:
            missing.append(lineage)
            lineage = lineage[:-1]
        every.update(dict.fromkeys(reversed(missing)))
        if len(every) > most:
            raise limits.NODES.exceeded(request.source.name)
    return list(every)
