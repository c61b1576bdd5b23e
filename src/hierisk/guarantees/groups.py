"""The user's groups of rows, within each of which a guarantee is to hold."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from collections.abc import Set as AbstractSet
from typing import Any, NamedTuple, Self

import numpy as np

from hierisk._core.arrays import Array
from hierisk._core.tensors import from_tensor
from hierisk.errors import HieriskError, Option, listing, suggestion
from hierisk.spaces.columns import Origin
from hierisk.spaces.labels import plain


class Groups(NamedTuple):
    names: tuple[Hashable, ...]
    """The name of each group, or just None if the rows are not grouped."""
    codes: Array
    """Each row's place in `names`."""

    @classmethod
    def read(cls, given: Iterable[Hashable] | None, rows: int, origin: Origin) -> Self:
        if given is None:
            return cls((None,), np.zeros(rows, dtype=np.int64))
        values = _listed(given, rows)
        if hasattr(given, "iloc"):
            origin.check_ids(getattr(given, "index", None), Option("groups"))
        try:
            places = {value: place for place, value in enumerate(dict.fromkeys(values))}
        except TypeError:
            raise HieriskError(Option("groups"), " must hold one name for each row") from None
        codes = np.fromiter(map(places.__getitem__, values), np.int64, rows)
        for value, place in places.items():
            if _is_missing(value):
                raise HieriskError(
                    origin.row(int((codes == place).argmax())),
                    " has no group; to treat such rows as one, give it a name in ",
                    Option("groups"),
                )
        return cls(tuple(map(plain, places)), codes)

    @property
    def by_row(self) -> Array:
        """The name of each row's group."""
        return np.fromiter(self.names, object)[self.codes]

    def take(self, rows: Array) -> Groups:
        return Groups(self.names, self.codes[rows])

    def among(self, known: tuple[Hashable, ...], origin: Origin) -> Groups:
        """The same rows, numbered by the certified groups. The text "7" matches the number 7."""
        places: dict[Hashable, int] = {str(name): place for place, name in enumerate(known)}
        places |= {name: place for place, name in enumerate(known)}
        found = np.array([places.get(name, places.get(str(name), -1)) for name in self.names], int)
        if (unseen := found[self.codes] < 0).any():
            row = int(unseen.argmax())
            name = self.names[self.codes[row]]
            raise HieriskError(
                origin.row(row),
                f" is in the group {name!r}{suggestion(name, known)}, which no held-out row was "
                f"in, so nothing is guaranteed there; the groups are {listing(known)}",
            )
        return Groups(known, found[self.codes])


def _listed(given: Any, rows: int) -> list[Any]:
    given = from_tensor(given)
    if isinstance(given, str | Mapping | AbstractSet) or not isinstance(given, Iterable):
        raise HieriskError(
            Option("groups"), f" must list the group of each row, not be a {type(given).__name__}"
        )
    if len(shape := getattr(given, "shape", ())) > 1:
        raise HieriskError(Option("groups"), f" must be one column, not of shape {shape}")
    values = given.tolist() if hasattr(given, "tolist") else list(given)
    if len(values) != rows:
        raise HieriskError(Option("groups"), f" has {len(values):,} entries for {rows:,} rows")
    return values


def _is_missing(value: Any) -> bool:
    try:
        return bool(value is None or value == "" or value != value)
    except TypeError:  # pandas' NA is neither equal nor unequal
        return True
