"""Token tables as taggers write them, rewritten line for line as the table reader takes them."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from hierisk.io.dialect import COMMENT, find_delimiter, split_row
from hierisk.io.numbers import parse_numbers
from hierisk.io.sequences.conll import DOCUMENT_START
from hierisk.io.source import Source, writing_temporary

ID = re.compile(r"#?(?:.*[ _])?id|(?:seq|sequence|sent|sentence|doc|document)(?:id)?", re.I)
TOKEN = re.compile(r"tokens?|words?|form|text|char|character|position", re.I)

_SAMPLE_LINES = 200
_BLANK_LINE = re.compile(r"\n[ \t,;]*\n")
_TOKEN_FIRST = re.compile(r"tokens?[\t,; ]", re.I)


@contextmanager
def as_plain_table(source: Source) -> Iterator[Source]:
    """The source, or a copy with sentence ids in it and its bare quotation marks quoted."""
    given = source.text() if source.kind == "text" else ""
    text = _quoted(_numbered(given))
    if text is given:
        yield source
        return
    with writing_temporary():
        folder = tempfile.TemporaryDirectory(prefix="hierisk-")
    with folder as scratch:
        copy = Path(scratch, "table")
        with writing_temporary():
            copy.write_bytes(text.encode())
        yield replace(source, path=copy)


def is_header(cells: list[str]) -> bool:
    """Symbols may be digits, so numbers alone do not make a row of scores."""
    scores = cells[2:] or cells[1:]
    if np.isnan(parse_numbers(pl.Series(scores, dtype=pl.String))).all():
        return True
    if any(re.search(r"\d[.,]\d", cell) for cell in scores):
        return False
    named = ID.fullmatch(cells[0]) or TOKEN.fullmatch(cells[1])
    return bool(named) or len(set(scores)) == len(scores) > 2


def _numbered(text: str) -> str:
    """With a first column of ids, if blank lines alone part the sentences, as in CoNLL."""
    is_parted = _BLANK_LINE.search(text.strip())
    if not (is_parted or _TOKEN_FIRST.match(text)) or (gap := _delimiter(text)) is None:
        return text
    lines = pl.Series(text.split("\n"))
    parting = lines.str.contains(rf"^[ \t{gap}]*$|{DOCUMENT_START}")
    # "#" is a token too, where numbers follow it.
    comment = lines.str.contains(f"^(?:{COMMENT})$") & ~lines.str.contains(
        r"^#\S*(?: +\S*\d\.\d\S*)+ *$"
    )
    rows = (~parting & ~comment & lines.str.contains(gap, literal=True)).arg_true()
    if rows.is_empty():
        return text
    names = [cell.strip() for cell in split_row(lines[rows[0]].replace('"', ""), gap)]
    header, rows = (rows[0], rows[1:]) if len(names) > 1 and is_header(names) else (None, rows)
    sentence = parting.cum_sum().gather(rows).rle_id() + 1
    first = lines.gather(rows).str.extract(f"^ *([^{gap}]*)")
    counts_tokens = _counts_tokens(first, sentence)
    if not (counts_tokens or _are_tokens(first, sentence, names if header is not None else [])):
        return text
    if counts_tokens and len(names) > 2 and not _is_number(lines[rows[0]], gap):
        lines = lines.str.replace(
            f"^ *[^{gap}]*{gap}+" if gap == " " else f"^[^{gap}]*{gap}", ""
        ).zip_with(~comment, lines)
    elif counts_tokens and header is not None:
        lines[header] = gap.join(["position", *names[1:]])
    if header is not None:
        lines[header] = f"id{gap}{lines[header]}"
    lines = lines.scatter(rows, sentence.cast(pl.String) + gap + lines.gather(rows))
    return str(lines.set(parting, "").str.join("\n").item())


def _counts_tokens(first: pl.Series, sentence: pl.Series) -> bool:
    """Whether the first column counts up within each sentence, from 0 or 1."""
    frame = pl.DataFrame({"n": first.cast(pl.Int64, strict=False), "sentence": sentence})
    offsets = frame.select(pl.col("n") - pl.int_range(pl.len()).over("sentence")).to_series()
    several = 1 < sentence.n_unique() < len(sentence)
    return several and offsets.unique().to_list() in ([0], [1])


def _are_tokens(first: pl.Series, sentence: pl.Series, names: list[str]) -> bool:
    """Whether the first column holds tokens. An id would stay the same within a sentence."""
    if any(ID.fullmatch(name) for name in names):
        return False
    if names and _TOKEN_FIRST.match(f"{names[0]} "):
        return True
    within = (sentence == sentence.shift()).fill_null(False)
    changes = (first != first.shift()) & within
    return sentence.n_unique() > 1 and 2 * changes.sum() > within.sum()


def _is_number(line: str, gap: str) -> bool:
    """Whether a row's second cell is a score."""
    return bool(
        re.fullmatch(r"\s*[-+]?\d*[.,]\d+\S*\s*", split_row(line.replace('"', "'"), gap)[1])
    )


def _quoted(text: str) -> str:
    gap = _delimiter(text) if '"' in text else None
    # Writers of CSV always quote.
    if gap not in ("\t", " ") or not _has_bare_quotes(text, gap):
        return text
    lines = pl.Series(text.split("\n"))
    doubled = lines.str.replace_all('"', '""', literal=True)
    cells = doubled.str.replace_all(f'[^{gap}]*"[^{gap}]*', '"${0}"')
    return str(lines.zip_with(lines.str.contains(f"^(?:{COMMENT})$"), cells).str.join("\n").item())


def _delimiter(text: str) -> str | None:
    """That of the last rows, with their quotation marks, which may be unpaired, out of the way."""
    last = text.rstrip().rsplit("\n", _SAMPLE_LINES)[-_SAMPLE_LINES:]
    rows = [line for line in last if line.strip() and not re.fullmatch(COMMENT, line)]
    return find_delimiter([row.replace('"', "'") for row in rows]) if rows else None


def _has_bare_quotes(text: str, gap: str) -> bool:
    well_quoted = rf'(?m){gap}"(?:[^"\n]|"")*"(?:{gap}|$)'
    rest = pl.Series([text])
    for _ in range(2):  # neighbouring cells share a gap, so one pass takes every other one
        rest = rest.str.replace_all(well_quoted, gap * 2)
    return bool(rest.str.contains(rf'{gap}"[^{gap}\n]*{gap}').item())
