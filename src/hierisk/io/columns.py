"""What a caller says about a table of scores or labels, in place of a guess."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from hierisk.errors import HieriskError, Option, Part, listing, suggestion

Role = Literal["id", "label", "score", "mark"]

NONE = "none"
"""Says that a table has no column of ids, or none of marks."""

_ROLES: tuple[Role, ...] = ("id", "label", "score", "mark")
_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def checked_delimiter(given: str | None, option: Option) -> str | None:
    if given is None:
        return None
    mark = _DELIMITERS.get(given, given)
    if not isinstance(mark, str) or len(mark.encode()) != 1 or mark in '"\r\n':
        raise HieriskError(option, f" must be one ASCII character, or tab, not {given!r}")
    return mark


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """Each column is a name, a key of JSON, or a number from 1."""

    id_column: str | int | None = None
    label_column: str | int | None = None
    score_column: str | int | None = None
    mark_column: str | int | None = None
    label_separator: str | None = None
    delimiter: str | None = None
    header: bool | None = None
    prefix: str = ""
    """What the flags of this file begin with, in a command that reads two."""

    def __post_init__(self) -> None:
        checked_delimiter(self.delimiter, self.option("delimiter"))
        if self.header not in (None, True, False):
            raise HieriskError(
                self.option("header"), f" must be True or False, not {self.header!r}"
            )
        if self.label_separator == "":
            raise HieriskError(self.option("label_separator"), " cannot be empty")

    def option(self, name: str) -> Option:
        return Option(self.prefix + name, python=f"{name}=")

    def header_option(self, value: bool) -> Option:
        return Option(f"{'' if value else 'no_'}{self.prefix}header", python=f"header={value}")

    def none_option(self, role: Role) -> Option:
        return Option(f"{self.prefix}{role}_column", NONE, python=f"{role}_column={NONE!r}")

    @property
    def separator(self) -> str | None:
        return checked_delimiter(self.delimiter, self.option("delimiter"))

    @property
    def headings(self) -> list[str]:
        """The names that the header must have."""
        names = (self.name(role) for role in _ROLES)
        return [name for name in names if name and name != NONE and not name.isdecimal()]

    @property
    def has_header(self) -> bool | None:
        return True if self.header is None and self.headings else self.header

    def name(self, role: Role) -> str | None:
        given = getattr(self, f"{role}_column")
        return None if given is None else str(given)

    def lacks(self, role: Role, names: Sequence[str]) -> bool:
        return self.name(role) == NONE and NONE not in names

    def find(self, role: Role, names: Sequence[str], file: str) -> int | None:
        """The position of the column that was named for a role, if one was."""
        name = self.name(role)
        return (
            None if name is None or self.lacks(role, names) else self._at(role, name, names, file)
        )

    def find_labels(self, names: Sequence[str], file: str) -> list[int]:
        """Labels may stand in several columns, whose names are parted by commas."""
        if (name := self.name("label")) is None:
            return []
        parts = [name] if name in names else name.split(",")
        return [self._at("label", part.strip(), names, file) for part in parts]

    def check_distinct(self, file: str, **places: int | None) -> None:
        taken: dict[int, str] = {}
        for role, at in places.items():
            if at is not None and (other := taken.setdefault(at, role)) != role:
                both = self.option(f"{other}_column"), " and ", self.option(f"{role}_column")
                raise HieriskError(f"{file}: ", *both, " name the same column")

    def refuse(self, file: str, format: str, *, but: Sequence[str] = ()) -> None:
        """Stop at an option that means nothing in a file of this format."""
        for name, value in vars(self).items():
            if value is not None and name not in ("prefix", *but):
                raise HieriskError(
                    self.option(name), f" does not apply to {file}, which is {format}"
                )

    def delimiter_hint(self, width: int) -> list[Part]:
        return [". Name what parts the cells with ", self.option("delimiter")] if width == 1 else []

    def _at(self, role: Role, name: str, names: Sequence[str], file: str) -> int:
        is_position = name.isdecimal() and 1 <= int(name) <= len(names)
        # A first row of data may hold that number by chance. A header of numbers is a wide one.
        is_named = self.has_header or (self.header is None and self.label_column is None)
        if name in names and (not is_position or (is_named and role == "id")):
            return names.index(name)
        if is_position:
            return int(name) - 1
        if (at := heading_at(name, names)) is not None:
            return at
        raise HieriskError(
            f"{file} has no column {name!r}{suggestion(name, names)} for ",
            self.option(f"{role}_column"),
            f"; its first row is {listing(names, 8)}",
            *self.delimiter_hint(len(names)),
        )


def heading_at(name: str, names: Sequence[str]) -> int | None:
    folded = [each.strip("# ").casefold() for each in names]
    wanted = name.strip("# ").casefold()
    return folded.index(wanted) if wanted in folded else None
