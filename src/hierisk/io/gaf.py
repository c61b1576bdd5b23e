"""Annotation files: GAF, GPAD, NCBI's gene2go and the Human Phenotype Ontology's HPOA."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from hierisk._core.numbering import Numbering
from hierisk.errors import HieriskError, Line, Option, counted, listing, note
from hierisk.io.columns import TableOptions, find_columns
from hierisk.io.delimited import BLOCK_BYTES
from hierisk.io.matching import FileLabels, Unknown
from hierisk.io.source import Source
from hierisk.io.tables import Table
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.labels import UNKNOWN

NEGATED = r"(?i)(?:^|\|)\s*NOT(?:[\s|_]|$)"

_SAMPLE_LINES = 1000
# A phenotype seen in none of the patients, or with the frequency "Excluded", is denied too.
_NEVER = r"^(?:0/\d+|0(?:\.0+)?%|HP:0040285)$"
# GPAD has terms of the Evidence Ontology. These are the ones that stand for GAF's codes.
_ECO_NUMBERS = {
    "EXP": 269, "IDA": 314, "IPI": 353, "IMP": 315, "IGI": 316, "IEP": 270, "HTP": 6056,
    "HDA": 7005, "HMP": 7001, "HGI": 7003, "HEP": 7007, "ISS": 250, "ISO": 266, "ISA": 247,
    "ISM": 255, "IGC": 317, "IBA": 318, "IBD": 319, "IKR": 320, "IRD": 321, "RCA": 245,
    "TAS": 304, "NAS": 303, "IC": 305, "ND": 307, "IEA": 501,
}  # fmt: skip
_CODES = {f"ECO:{number:07}": code for code, number in _ECO_NUMBERS.items()}


@dataclass(frozen=True)
class _Format:
    name: str
    places: dict[str, int]
    """Those of `id`, `label` and `qualifier`, and of any `database`, `evidence` or `frequency`."""
    fewest: int
    most: int
    """How many columns a row has. The last ones are optional, and editors trim their tabs."""
    header: list[str] = field(default_factory=list)
    prefixed: bool = False
    """Whether an id begins with its database, which a GAF keeps apart."""


_GAF = _Format("GAF", {"database": 0, "id": 1, "qualifier": 3, "label": 4, "evidence": 6}, 15, 17)
_GPAD = _Format("GPAD", {"database": 0, "id": 1, "qualifier": 2, "label": 3, "evidence": 5}, 10, 12)
_GPAD_2 = replace(_GPAD, places=_GPAD.places | {"id": 0, "qualifier": 1}, prefixed=True)
_HEADED = {"gene2go": ("geneid", "goid"), "HPOA": ("databaseid", "hpoid")}


@dataclass(frozen=True)
class Annotations:
    ids: pl.Series
    labels: csr_array
    """Bools, (ids, nodes): the terms as the file lists them, without their ancestors."""


def is_gaf(source: Source) -> bool:
    """Whether a file holds annotations in any of the four formats."""
    return _format(source) is not None


def _format(source: Source) -> _Format | None:
    """By a declared version, a header, or the shape of the first row."""
    declared = None
    for line in islice(source.lines(), _SAMPLE_LINES) if source.kind == "text" else ():
        if version := re.match(r"!(gaf|gpad?)-version:(\d?)", line.lower().replace(" ", "")):
            declared = _GAF if version[1] == "gaf" else _GPAD_2 if version[2] == "2" else _GPAD
        elif headed := _by_header(line):
            return headed
        elif line.strip() and not line.lstrip('"').startswith(("!", "#")):
            return _by_shape(line.split("\t")) or declared
    return declared


def _by_header(line: str) -> _Format | None:
    old = re.match(r"#Format: (tax_id .*?) \(", line)
    names = old[1].split() if old else line.rstrip().split("\t")
    keys = [re.sub(r"[\W_]", "", name).lower() for name in names]
    for name, (id, label) in _HEADED.items():
        if {id, label, "qualifier"} <= set(keys):
            roles = {id: "id", label: "label"} | {
                k: k for k in ("qualifier", "evidence", "frequency")
            }
            places = {role: keys.index(key) for key, role in roles.items() if key in keys}
            return _Format(name, places, len(names), len(names), names)
    return None


def _by_shape(cells: list[str]) -> _Format | None:
    if _GAF.fewest <= len(cells) <= _GAF.most and cells[8] in ("P", "F", "C") and ":" in cells[4]:
        return _GAF
    if _GPAD.fewest <= len(cells) <= _GPAD.most and cells[5].startswith("ECO:") and ":" in cells[3]:
        return _GPAD_2 if ":" in cells[0] else _GPAD
    return None


def parse_gaf(
    source: Source,
    hierarchy: Hierarchy,
    *,
    evidence: Collection[str] = (),
    unknown: Unknown = "drop",
    columns: TableOptions | None = None,
) -> Annotations:
    """The annotations of each id that keeps one, in order of first appearance.

    Rows qualified NOT are left out, and so are those with a code outside `evidence`, or with ND if
    none is given. Aliases are mapped. An obsolete term is one that the hierarchy lacks.
    """
    pairs = gaf_pairs(source, evidence=evidence, columns=columns)
    nodes = FileLabels(hierarchy, source.name, unknown).match_cells(
        pairs["label"], "annotation", lambda at: Line(source.name, pairs["line"][at]), need_one=True
    )
    known = nodes != UNKNOWN
    ids = Numbering()
    rows = ids.number(pairs["id"].filter(known))
    if bare := pairs["id"].n_unique() - ids.count:
        note(f"{source.name}: left out {counted(bare, 'id')} with no known term")
    shape = (ids.count, len(hierarchy))
    labels = csr_array((np.ones(len(rows), dtype=bool), (rows, nodes[known])), shape=shape)
    return Annotations(ids.names().alias("id"), labels)


def gaf_pairs(
    source: Source,
    *,
    evidence: Collection[str] = (),
    columns: TableOptions | None = None,
) -> pl.DataFrame:
    """The distinct pairs of `id` and `label` that a file asserts, each with its first `line`."""
    if (format := _format(source)) is None:
        raise HieriskError(f"{source.name} is not a GAF file: it has no !gaf-version line")
    columns = columns or TableOptions()
    columns.refuse(source.name, format.name, but=["id_column"])
    names = format.header or list(map(str, range(1, format.most + 1)))
    if columns.id_column is not None:
        at = find_columns(Table(source.name, [names]), ["id"], columns)["id"]
        format = format if at is None else replace(format, places=format.places | {"id": at})
        format = replace(format, prefixed=format.prefixed and at is None)
    listed = evidence.replace(",", " ").split() if isinstance(evidence, str) else evidence
    codes = [code.upper() for code in listed]
    is_wanted = pl.any_horizontal(pl.col("evidence", "code").is_in(codes))
    parts, rows, negated, asserted, uncoded = [], 0, 0, 0, set[str]()
    for block in _blocks(source, format):
        positive = block.filter(~pl.col("negated"))
        kept = positive.filter(is_wanted if codes else pl.col("code") != "ND")
        if codes:
            others = positive.filter(~is_wanted, pl.col("code").str.starts_with("ECO:"))
            uncoded.update(others["code"].unique())
        rows += block.height
        negated += block.height - positive.height
        asserted += kept.height
        parts.append(_distinct(kept.select("database", "id", "label", "line")))
    if negated:
        note(f"{source.name}: left out {counted(negated, 'row')} qualified NOT")
    if (other := rows - negated - asserted) and codes:
        note(f"{source.name}: left out {counted(other, 'row')} with other evidence codes")
    elif other:
        amount = f"{counted(other, 'row')} with the evidence ND (no data)"
        note(f"{source.name}: left out {amount}, which only ", Option("evidence"), " keeps")
    if uncoded:
        terms = f"{source.name}: knows no code for {listing(sorted(uncoded))}; "
        note(terms, Option("evidence"), " keeps such a term if it names it")
    if not asserted:
        wanted = f" with the evidence {listing(codes)}" if codes else ""
        raise HieriskError(f"{source.name} has no annotations{wanted}")
    pairs = _kept_apart(_distinct(pl.concat(parts)), source.name)
    if repeats := asserted - pairs.height:
        note(f"{source.name}: merged {counted(repeats, 'repeated (id, term) pair')}")
    return pairs


def _distinct(pairs: pl.DataFrame) -> pl.DataFrame:
    return pairs.unique(["database", "id", "label"], keep="first", maintain_order=True)


def _kept_apart(pairs: pl.DataFrame, file: str) -> pl.DataFrame:
    """An id is unique only within its database, so one that several use keeps its prefix."""
    if pairs["database"].n_unique() > 1:
        shared = pairs.select(pl.col("database").n_unique().over("id") > 1).to_series()
        whole = pairs["database"] + ":" + pairs["id"]
        if len(ids := whole.filter(shared).unique(maintain_order=True)):
            note(f"{file}: kept the database in ids that several have: {listing(ids)}")
        pairs = pairs.with_columns(id=whole.zip_with(shared, pairs["id"]))
    return pairs.drop("database")


def _blocks(source: Source, format: _Format) -> Iterator[pl.DataFrame]:
    """These formats have no quoting, so lines are split as they stand."""
    text, first_line = pl.col("text"), 1
    skipped = r'^"?[!#]|^\s*$' + (
        f"|^{pl.escape_regex(format.header[0])}\t" if format.header else ""
    )
    with source.path.open(encoding="utf-8") as file:
        while lines := file.readlines(BLOCK_BYTES):
            rows = (
                pl.DataFrame({"text": lines})
                .with_row_index("line", first_line)
                .filter(~text.str.contains(skipped))
                .select("line", cells=text.str.strip_chars_end("\n").str.split("\t"))
                .select("line", **_fields(format))
            )
            _check(rows, format, source.name)
            yield rows
            first_line += len(lines)


def _fields(format: _Format) -> dict[str, pl.Expr]:
    cells = pl.col("cells")

    def cell(name: str) -> pl.Expr:
        if name not in format.places:
            return pl.lit("")
        return cells.list.get(format.places[name], null_on_oob=True).str.strip_chars()

    code = cell("evidence")
    if format.name == "GPAD":
        stated = cells.list.last().str.extract(r"go_evidence=(\w+)")
        code = pl.coalesce(stated, code.replace(_CODES))
    return {
        "database": cell("id").str.extract("^([^:]*)") if format.prefixed else cell("database"),
        "id": cell("id").str.replace("^[^:]*:", "") if format.prefixed else cell("id"),
        "label": cell("label"),
        "negated": cell("qualifier").str.contains(NEGATED) | cell("frequency").str.contains(_NEVER),
        "evidence": cell("evidence"),
        "code": code,
        "width": cells.list.len(),
        "overflows": cells.list.slice(format.most).list.join("").str.strip_chars() != "",
    }


def _check(rows: pl.DataFrame, format: _Format, name: str) -> None:
    misshapen = rows.filter((pl.col("width") < format.fewest) | pl.col("overflows"))
    expected = f"{format.fewest}" + f" to {format.most}" * (format.most > format.fewest)
    for line, width in misshapen.select("line", "width").head(1).rows():
        raise HieriskError(
            Line(name, line),
            f" has {counted(width, 'column')}, but a {format.name} row has "
            f"{expected}, separated by tabs; is the file truncated?",
        )
    for column in ("id", "label"):
        for line in rows.filter(pl.col(column) == "")["line"].head(1):
            raise HieriskError(
                Line(name, line), f", column {format.places[column] + 1}: the cell is empty"
            )
