"""What the reader of each format is given, and the ways to build a hierarchy from what it finds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from hierisk._core import limits
from hierisk.errors import HieriskError, Option, Part, counted, listing, warn
from hierisk.io.obo import DEFAULT_RELATIONS
from hierisk.io.source import Notes, Source, no_notes
from hierisk.spaces.hierarchy import Hierarchy, Rule

SEP = Option("path_separator", python="sep=")
DELIMITER = Option("hierarchy_delimiter", python="delimiter=")
CHILDREN_KEY = Option("hierarchy_children_key", python="children_key=")

NO_PARENT = frozenset({"0", "-1", "-", "null", "none", "nil", "nan", "na", "n/a", "\\n"})
"""What databases write for the parent of a root. A node of that name takes precedence."""

Lineage = tuple[str, ...]

_JOINERS = ("/", " > ", " | ", " :: ")


def format_option(name: str | None = None) -> Option:
    return Option("hierarchy_format", name, python=f"format={name!r}" if name else "format=")


def column_option(role: str, column: int | None = None) -> Option:
    keyword = "level_columns" if role == "level" else f"{role}_column"
    return Option(f"hierarchy_{keyword}", column, python=f"{keyword}={column or ''}")


@dataclass(frozen=True)
class Layout:
    """What the caller says of a table's columns, or of the keys of records."""

    columns: tuple[tuple[str, str], ...] = ()
    """Each role (id, parent, name or level) with a column's name, or its number from 1."""
    children_key: str | None = None
    delimiter: str | None = None

    @property
    def roles(self) -> set[str]:
        return {role for role, _ in self.columns}


@dataclass(frozen=True)
class Request:
    source: Source
    rule: Rule
    sep: str | None
    notes: Notes
    relations: tuple[str, ...] = DEFAULT_RELATIONS
    format: str = "auto"
    layout: Layout = Layout()
    doubts: Notes | None = None
    """Takes every doubt, even about a format that was named."""

    @property
    def is_guess(self) -> bool:
        return self.format == "auto" and self.layout.roles.isdisjoint({"parent", "level"})

    def note(self, *parts: Part) -> None:
        self.notes(f"{self.source.name}: ", *parts)

    def doubt(self, *parts: Part) -> None:
        """What is probably a mistake, so that even a caller who asked for no notes is told."""
        tell = self.doubts or (warn if self.notes is no_notes else self.notes)
        tell(f"{self.source.name}: ", *parts)

    def suspect(self, *parts: Part) -> None:
        """A doubt that naming the format settles."""
        if self.format == "auto" or self.doubts:
            self.doubt(*parts)

    def implausible(self, *parts: Part) -> None:
        """Refuse the result of a guess. What the caller asked for by name stands."""
        if self.is_guess:
            raise self.error(": ", *parts)
        self.suspect(*parts)

    def check_nesting(self, text: str, opening: str, closing: str) -> None:
        """Limit the depth of brackets, in a text from which strings and comments are cut."""
        steps = np.zeros(256, dtype=np.int8)
        steps[list(opening.encode())], steps[list(closing.encode())] = 1, -1
        moves = steps[np.frombuffer(text.encode(), dtype=np.uint8)]
        depth = np.cumsum(moves[moves != 0], dtype=np.int32).max(initial=0)
        limits.NESTING.check(int(depth), self.source.name)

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
        with self.naming_the_file():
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

    @contextmanager
    def naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except HieriskError as error:
            raise self.error(": ", *error.parts) from None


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
        missing = []
        while lineage and lineage not in every:
            missing.append(lineage)
            lineage = lineage[:-1]
        every.update(dict.fromkeys(reversed(missing)))
        if len(every) > most:
            raise limits.NODES.exceeded(request.source.name)
    return list(every)
