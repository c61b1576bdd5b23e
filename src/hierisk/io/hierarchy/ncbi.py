"""NCBI's taxonomy dump: nodes.dmp, with the names and merged ids that lie beside it."""

from __future__ import annotations

from pathlib import Path

import polars as pl

from hierisk._core import limits
from hierisk.errors import HieriskError, Line, blaming, counted, listing
from hierisk.io.hierarchy.request import Request, format_option
from hierisk.io.source import Source, open_source
from hierisk.spaces.hierarchy import Hierarchy

_NODE = r"^(?P<id>\d+)\s*\|\s*(?P<parent>\d+)\s*\|\s*\S.*\|"
_NAME = r"^(?P<id>\d+)\s*\|\s*(?P<name>.*?)\s*\|[^|]*\|\s*(?P<kind>[^|]*?)\s*\|\s*$"
_MERGED = r"^(?P<old>\d+)\s*\|\s*(?P<id>\d+)\s*\|\s*$"


def read_dump(request: Request) -> Hierarchy:
    rows = _fields(request.source, _NODE, "an id, its parent and its rank")
    limits.NODES.check(rows.height, request.source.name)
    ids = rows["id"]
    if repeated := ids.filter(ids.is_duplicated()).unique(maintain_order=True).to_list():
        raise request.error(f" has several rows for {listing(repeated)}")
    linked = rows.with_row_index("child").filter(pl.col("id") != pl.col("parent"))
    places = rows.select(parent="id").with_row_index("above")
    edges = linked.join(places, on="parent", how="left", maintain_order="left")
    if lost := edges.filter(pl.col("above").is_null())["parent"].unique().sort().to_list():
        lacking = f"it has no row for {counted(len(lost), 'parent')}, {listing(lost)}"
        # A whole dump has its root in the first row, and an extract of some clades lacks it.
        if linked.height < rows.height:
            advice = "; to make roots of their children, pass ", format_option("ncbi")
            request.implausible(f"{lacking}, so it may be truncated", *advice)
        request.note(f"{lacking}; their children are now roots")
    pairs = edges.select("above", "child").drop_nulls().cast(pl.Int64).to_numpy()
    aliases, names = _merged_ids(ids, request), _names(ids, request)
    with blaming(request.source.name):
        return Hierarchy(ids.to_list(), pairs, request.rule, aliases, names)


def _fields(source: Source, pattern: str, expected: str) -> pl.DataFrame:
    parts = []
    for block in source.line_blocks():
        lines = pl.Series(block.split()).str.strip_chars()
        fields = lines.str.extract_groups(pattern).struct.unnest()
        for at in (fields["id"].is_null() & (lines != "")).arg_true().head(1):
            raise HieriskError(
                Line(source.name, block.first + at),
                f": expected {expected}, each followed by '|'; the dump is damaged or truncated",
            )
        parts.append(fields.drop_nulls())
    return pl.concat(parts)


def _beside(stem: str, pattern: str, expected: str, request: Request) -> pl.DataFrame | None:
    """The rows of another file of the same dump. A renamed nodes.dmp may belong to any dump."""
    own = Path(request.source.name)
    if own.name not in ("nodes.dmp", "nodes.dmp.gz"):
        return None
    found = [p for end in ("", ".gz") if (p := own.with_name(f"{stem}.dmp{end}")).is_file()]
    if len(found) > 1:
        request.note(f"read neither {found[0].name} nor {found[1].name}, as both lie beside it")
    if len(found) != 1 or not found[0].stat().st_size:
        return None
    with open_source(found[0], whole=True) as source:
        return _fields(source, pattern, expected)


def _names(ids: pl.Series, request: Request) -> dict[str, str]:
    rows = _beside("names", _NAME, "an id, two names and their class", request)
    if rows is None:
        return {}
    named = rows.filter(pl.col("id").is_in(ids.implode()), kind="scientific name")
    names = dict(zip(named["id"].to_list(), named["name"].to_list(), strict=True))
    request.note(f"named {len(names):,} of {counted(len(ids), 'node')} from names.dmp")
    return names


def _merged_ids(ids: pl.Series, request: Request) -> dict[str, str]:
    rows = _beside("merged", _MERGED, "an old id and a new one", request)
    if rows is None:
        return {}
    live = ids.implode()
    rows = rows.filter(pl.col("id").is_in(live), ~pl.col("old").is_in(live))
    request.note(f"mapped {counted(rows.height, 'old id')} from merged.dmp")
    return dict(rows.iter_rows())
