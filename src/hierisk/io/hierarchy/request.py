"""What the reader of each format is given."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from hierisk.errors import HieriskError
from hierisk.io.source import Notes, Source
from hierisk.spaces.hierarchy import Hierarchy, Rule


@dataclass(frozen=True)
class Request:
    source: Source
    rule: Rule
    sep: str | None
    notes: Notes

    def note(self, message: str) -> None:
        self.notes(f"{self.source.name}: {message}")

    def build(self, pairs: Iterable[Sequence[Hashable]], nodes: Iterable[Hashable]) -> Hierarchy:
        with self.naming_the_file():
            return Hierarchy.from_edges(pairs, nodes=nodes, rule=self.rule)

    def build_under(self, root: str, pairs: Sequence[Sequence[str]]) -> Hierarchy:
        """Build from edges among which `root` stands for the implicit root."""
        for parent, child in pairs:
            if child == root != parent:
                raise HieriskError(
                    f"{self.source.name}: {root!r} is the root, so it cannot be under {parent!r}"
                )
        nodes = dict.fromkeys(name for pair in pairs for name in pair if name != root)
        return self.build((pair for pair in pairs if pair[0] != root), nodes)

    @contextmanager
    def naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except HieriskError as error:
            raise HieriskError(f"{self.source.name}: {error}") from None
