"""What the reader of each format is given."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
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

    def build(self, pairs: Iterable[Sequence[str]], nodes: Iterable[str]) -> Hierarchy:
        with self.naming_the_file():
            return Hierarchy.from_edges(pairs, nodes=nodes, rule=self.rule)

    @contextmanager
    def naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except HieriskError as error:
            raise HieriskError(f"{self.source.name}: {error}") from None
