"""The one rule for what a column holds: the caller's options first, and then its header's name.

A reader may check the cells and refuse what this rule found, but it never chooses by them.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from hierisk.errors import HieriskError, Option, Part, counted, listing, note, suggestion

if TYPE_CHECKING:
    from hierisk.io.tables import Table

NONE = "none"
"""Says that a table has no column of ids, or none of marks."""

RANKS = ("kingdom", "phylum", "class", "order", "family", "genus", "species")

_OF_LABEL = r"(?:true_?|gold_?|pred_?|predicted_?)?(?:go_?)?"
_LABEL = r"(?:label|term|node|class|category|categorie|tag|go)(?:e?s)?"
_KIND = (
    r"(?:unique|id|code|key|node|term|label|category|cat|class|concept|topic|taxon|tax|name|uri"
    r"|slug|title)*"
)
_SCORE = r"(?:score|prob|proba|probability|confidence|logit|percent)s?|probabilities"
_KEY = r"(?:ids?|codes?|key|uri)"
_PARENT = (
    rf"{_KIND}(?:parents?|broader|hypernyms?|super(?=c)(?:categories|classes)?|isa|subclassof)"
)
_CHILD = rf"{_KIND}(?:child|children|kids|narrower|hyponyms?|sub(?=[cnt])(?:categories|classes)?)"

HEADINGS: Mapping[str, tuple[str, ...]] = {
    # Rows of scores, labels and features
    "id": (
        r"ids?",
        rf"(?!{_OF_LABEL}{_LABEL}_id$)\w+_id|(?:entry|sample|gene|protein|image|doc|seq)id"
        r"|accession|uuid",
        r"sample|gene|protein|sku|file(?:name|path)?|(?:image|img)(?:name|path|url)?|path|url|key",
    ),
    "subject": (
        r"(?:target|item|row|name|doc|document|product|query|sequence|seq|photo|entry|ticket|cell"
        r"|barcode|sent|sentence)s?",
    ),
    "index": (r"unnamed0|indexlevel0|nulldaskindex",),
    "label": (
        r"labels?|(?:go)?terms?|go(?:id)?",
        rf"{_OF_LABEL}(?:labels?|terms?)",
        rf"{_OF_LABEL}{_LABEL}|truth|target|sub(?:class|category)|phylum|genus|species",
        rf"{_OF_LABEL}{_LABEL}names?|displaynames?",
        rf"{_OF_LABEL}{_LABEL}ids?",
    ),
    "score": (
        _SCORE,
        r"(?:value|p|conf|pred|prediction)s?|cats|marginals|emissions",
    ),
    "mark": (
        r"(?:is|y|has)?(?:present|true|positive|relevant|correct)|(?:is|has)label"
        r"|y|target|truth|groundtruth|gold|presence|relevance|mark",
        rf"{_SCORE}|value",
    ),
    "qualifier": (r"qualifiers?|negation",),
    "text": (r"text|title|description|body|content",),
    "group": (r"groups?|site|stratum|cohort",),
    "outcome": (r"outcomes?|labelings?",),
    "cost": (r"costs?|weights?|ia|bits|value|informationaccretion",),
    "token": (r"tokens?|words?|form|text|char|character", r"position"),
    # Hierarchies. A key comes before a name, since names need not be unique.
    "parent": (rf"{_PARENT}{_KIND}{_KEY}|pid", rf"{_PARENT}s?", rf"{_PARENT}{_KIND}s?"),
    "child": (rf"{_CHILD}{_KIND}{_KEY}", rf"{_CHILD}s?", rf"{_CHILD}{_KIND}s?"),
    "node": (
        r"id",
        rf"{_KIND}id",
        rf"{_KIND}{_KEY}",
        r"node|term|category|class|concept|topic|taxon",
        r"name",
        r"label",
        rf"(?=.){_KIND}",
    ),
    "members": (
        r"contains|items|members|nodes|descendants|branches|categories|classes|concepts?|topics"
        r"|terms|groups",
    ),
    "key": (r"\w+(?:id|code)",),
    "name": (
        r"name",
        r"title",
        r"label|lbl",
        r"(?:display|pref|preferred|node|term|category|class|label|concept|topic|scientific)"
        r"(?:name|label|title)",
        r"text",
    ),
    "description": (r"desc|description|heading", r"long\w*desc\w*", r"\w*(?:title|desc\w*|name)"),
    "namespace": (r"namespace",),
    "path": (r"(?:full|category|label|node)?(?:path|breadcrumbs?)|fullname",),
    "lineage": (r"(?:consensus|gtdb|ncbi|full)?(?:taxon|taxonomy|lineage|classification)",),
    "source": (r"source|from|src",),
    "target": (r"target|to|dst",),
    "level": (rf"{_KIND}(?:level|lvl|lv|l|tier|depth|rank|layer|category|cat|class)(\d+){_KIND}",),
    "sublevel": (r"(?:main|top)?((?:sub)*)(?:category|class|topic|group|type)(?:name)?",),
}
"""The header names of each role, the surest first. Case, spaces and punctuation do not count."""

_OPTIONS = {"node": "id_column", "level": "level_columns", "children": "children_key"}
_SEVERAL = ("label", "score", "level")
_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_NUMBER = re.compile(r"[-+\u2212]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?\s*%?|nan|-?inf", re.I)
_FRACTION = re.compile(r"-?0?[.,]\d+|[\d.,]+(?:e-\d+|\s*%)", re.I)
_BETWEEN_WORDS = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")
_LONGEST_HEADING = 60
_ROWS_SHOWN, _COLUMNS_SHOWN, _CELL_SHOWN = 4, 10, 24

Column = str | int
"""A name, a key of JSON, or a number from 1."""


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip()) is not None


def is_fraction(cell: str) -> bool:
    """Whether a cell is a score, and could hardly be a name."""
    return _FRACTION.fullmatch(cell.strip()) is not None


def folded(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


@lru_cache(maxsize=2**12)
def _spellings(name: str) -> set[str]:
    """Without any mark between its words, and with an underscore."""
    if len(name) > _LONGEST_HEADING:
        return set()
    words = _BETWEEN_WORDS.sub("_", name.strip("# ")).casefold()
    return {words.replace("_", ""), words}


@cache
def _any_heading(roles: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(tier for role in roles for tier in HEADINGS[role]))


def is_heading(name: str, *roles: str) -> bool:
    return any(map(_any_heading(roles).fullmatch, _spellings(name)))


def heading_tier(name: str, role: str) -> int | None:
    """How surely a header's name stands for a role: 0 is the surest, and None is not at all."""
    tiers = enumerate(HEADINGS[role] if is_heading(name, role) else ())
    return next((at for at, tier in tiers for s in _spellings(name) if re.fullmatch(tier, s)), None)


def headed(names: Sequence[str], role: str, skip: Collection[int] = ()) -> list[int]:
    """The columns with the surest name for a role. Several are a tie."""
    tiers = {at: heading_tier(name, role) for at, name in enumerate(names) if at not in skip}
    best = min((tier for tier in tiers.values() if tier is not None), default=-1)
    return [at for at, tier in tiers.items() if tier == best]


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """What a caller says about a table. Every reader takes them under these names."""

    id_column: Column | None = None
    label_column: Column | None = None
    score_column: Column | None = None
    mark_column: Column | None = None
    parent_column: Column | None = None
    name_column: Column | None = None
    level_columns: Column | Sequence[Column] | None = None
    children_key: str | None = None
    label_separator: str | None = None
    delimiter: str | None = None
    header: bool | None = None
    prefix: str = ""
    """What the flags of this file begin with, in a command that reads several."""

    def __post_init__(self) -> None:
        if (given := self.delimiter) is not None:
            mark = _DELIMITERS.get(given, given)
            if not isinstance(mark, str) or len(mark.encode()) != 1 or mark in '"\r\n':
                cause = f" must be one ASCII character, or tab, not {given!r}"
                raise HieriskError(self.option("delimiter"), cause)
            object.__setattr__(self, "delimiter", mark)
        if self.header not in (None, True, False):
            cause = f" must be True or False, not {self.header!r}"
            raise HieriskError(self.option("header"), cause)
        if self.label_separator == "":
            raise HieriskError(self.option("label_separator"), " cannot be empty")

    def option(self, name: str, value: object = None) -> Option:
        if name == "header" and value is not None:
            return Option(f"{'' if value else 'no_'}{self.prefix}header", python=f"header={value}")
        return Option(
            self.prefix + name, value, python=f"{name}={'' if value is None else repr(value)}"
        )

    def option_for(self, role: str, value: object = None) -> Option:
        return self.option(_keyword(role), value)

    @property
    def header_advice(self) -> tuple[Part, ...]:
        """The end of a message about a first row that may be a header."""
        headed, bare = self.option("header", True), self.option("header", False)
        return ". If it is a header, pass ", headed, ", and otherwise ", bare

    def column(self, role: str) -> Column | Sequence[Column] | None:
        return getattr(self, _keyword(role), None)

    def given(self) -> list[str]:
        names = (each.name for each in fields(self) if each.name != "prefix")
        return [name for name in names if getattr(self, name) is not None]

    @property
    def named(self) -> list[str]:
        """The columns that are given by name, which the header must therefore have."""
        values = (getattr(self, name) for name in self.given() if "_column" in name)
        parts = (part for value in values for part in _parts(value) if isinstance(part, str))
        return [part for part in parts if part != NONE and not part.isdecimal()]

    def count_named(self, row: Sequence[str]) -> int:
        wanted = {folded(name) for name in self.named} - {""}
        return 2 * sum(folded(cell) in wanted for cell in row)

    def refuse(self, file: str, format: str, *, but: Collection[str] = ()) -> None:
        """Stop at an option that means nothing in a file of this format."""
        for name in self.given():
            if name not in but:
                cause = f" does not apply to {file}, which is {format}"
                raise HieriskError(self.option(name), cause)

    def refuse_form(self, file: str, format: str) -> None:
        """For a format that names its own columns."""
        form = ["delimiter"] + ["header"] * (self.header is False)
        self.refuse(file, format, but=set(self.given()) - set(form))


def _keyword(role: str) -> str:
    return _OPTIONS.get(role, f"{role}_column")


def _parts(given: Column | Sequence[Column]) -> list[Column]:
    if isinstance(given, str):
        return [part.strip() for part in given.split(",")]
    return list(given) if isinstance(given, Sequence) else [given]


@dataclass
class Columns:
    """The positions of the columns that have a role."""

    table: Table
    options: TableOptions
    found: dict[str, list[int]] = field(default_factory=dict)

    def __getitem__(self, role: str) -> int | None:
        return next(iter(self.all(role)), None)

    def all(self, role: str) -> list[int]:
        return self.found.get(role, [])

    def is_open(self, role: str) -> bool:
        """Whether a role has no column, and the caller has not said that there is none."""
        return role not in self.found

    @property
    def spare(self) -> list[int]:
        """The columns with no role, but for a saved index."""
        taken = {*self.table.indexes, *(at for each in self.found.values() for at in each)}
        return [at for at in range(self.table.width) if at not in taken]

    def by_position(self, *roles: str) -> bool:
        """Give the open roles the spare columns in order, if there are just as many."""
        wanted, spare = list(filter(self.is_open, roles)), self.spare
        if len(wanted) == len(spare):
            self.found |= {role: [at] for role, at in zip(wanted, spare, strict=True)}
        return not any(map(self.is_open, roles))

    def by_index(self, role: str = "id") -> None:
        """A saved index names the rows, unless a column does."""
        if self.is_open(role) and self.table.indexes:
            self.found[role] = self.table.indexes[:1]

    def chosen(self) -> dict[str, str | None]:
        """The name of each role's column, by the keyword that would name it."""
        names = {role: [self.table.names[at] for at in each] for role, each in self.found.items()}
        return {_keyword(role): ",".join(each) if each else None for role, each in names.items()}

    def note_spare(self, but: Collection[str] = ()) -> None:
        names = (self.table.names[at] or "(unnamed)" for at in self.spare if self.table.sample(at))
        if left := [name for name in names if name not in but]:
            note(f"{self.table.name}: left out {counted(len(left), 'column')}: {listing(left)}")

    def refusal(self, *cause: Part, roles: Sequence[str] = ()) -> HieriskError:
        """An error that shows the first rows, and the options that name the `roles`."""
        table, advice = self.table, list[Part]()
        for role in roles:
            advice += [
                ", " if advice else ". Name the columns with ",
                self.options.option_for(role),
            ]
        if roles:
            advice.append(", by name or number")
        if table.width == 1 and table.delimiter and self.options.delimiter is None:
            advice += [". If it has several columns, name the ", self.options.option("delimiter")]
        rows = "\n".join(_numbered_rows(table.head))
        return HieriskError(f"{table.name}: ", *cause, *advice, f". Its first rows are:\n{rows}")


def _numbered_rows(head: Sequence[Sequence[str]]) -> Iterator[str]:
    width = min(len(head[0]), _COLUMNS_SHOWN)
    longest = _CELL_SHOWN if width > 2 else 3 * _CELL_SHOWN
    rows = [[" ".join(cell.split())[:longest] for cell in r[:width]] for r in head[:_ROWS_SHOWN]]
    rows.insert(0, [f"({number})" for number in range(1, width + 1)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = "  ".join(cell.ljust(size) for cell, size in zip(row, widths, strict=True))
        yield f"  {cells}{'  ...' if len(head[0]) > width else ''}".rstrip()


def find_columns(
    table: Table, roles: Sequence[str], given: TableOptions, skip: Collection[int] = ()
) -> Columns:
    """The columns that the caller named, and then for each role in turn that of its header name.

    The headers of the columns in `skip` are labels, whatever they spell.
    """
    columns, taken = Columns(table, given), dict[int, str]()
    for role in roles:
        if (value := given.column(role)) is None:
            continue
        is_whole = role not in _SEVERAL or value in table.names
        parts = [] if value == NONE and NONE not in table.names else _parts(value)
        parts = [value] if parts and is_whole and isinstance(value, str) else parts
        columns.found[role] = [_position(part, role, columns) for part in parts]
        for at in columns.found[role]:
            if (other := taken.setdefault(at, role)) != role:
                both = given.option_for(other), " and ", given.option_for(role)
                raise HieriskError(f"{table.name}: ", *both, " name the same column")
    for role in filter(columns.is_open, roles if table.has_header else ()):
        found = headed(table.names, role, {*skip, *taken}) if role != "level" else []
        if len(found) > 1 and hasattr(given, _keyword(role)):
            names = listing([table.names[at] for at in found])
            choice = f"any of {names} could be the {role} column; name one with "
            raise columns.refusal(choice, given.option_for(role))
        if found:
            columns.found[role], taken[found[0]] = found[:1], role
    return columns


def _position(column: Column, role: str, columns: Columns) -> int:
    table, name = columns.table, str(column).strip()
    if isinstance(column, str) and name in table.names:
        return table.names.index(name)
    if name.isdecimal() and 1 <= int(name) <= table.width:
        return int(name) - 1
    if folded(name) and folded(name) in (alike := list(map(folded, table.names))):
        return alike.index(folded(name))
    raise columns.refusal(
        f"there is no column {name!r}{suggestion(name, table.names)} for ",
        columns.options.option_for(role),
    )
