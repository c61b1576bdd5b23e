"""What the reader of each format is given."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from hierisk.errors import HieriskError
from hierisk.io.hierarchy.obo import DEFAULT_RELATIONS
from hierisk.io.source import Notes, Source
from hierisk.spaces.hierarchy import Hierarchy, Rule

NO_PARENT = frozenset({"0", "-1", "-", "null", "none", "nil", "nan", "na", "n/a", "\\n"})
"""What databases write for the parent of a root. A node of that name takes precedence."""


@dataclass(frozen=True)
class Request:
    source: Source
    rule: Rule
    sep: str | None
    notes: Notes
    relations: tuple[str, ...] = DEFAULT_RELATIONS

    def note(self, message: str) -> None:
        self.notes(f"{self.source.name}: {message}")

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
                f"--relations applies only to OBO and OBO Graphs, and {self.source.name} is neither"
            )

    @contextmanager
    def naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except HieriskError as error:
            raise HieriskError(f"{self.source.name}: {error}") from None
