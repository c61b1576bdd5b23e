"""Each kind of table, saved again in each way that people save tables, reads as the clean one."""

import csv
import gzip
import io
import re
import sys

import pytest
import xlsxwriter

from tests.io.readers import SAMPLES


def text(rows, separator=",", ending="\n", **options):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator, lineterminator=ending, **options).writerows(rows)
    return buffer.getvalue()


def is_fraction(cell):
    return re.fullmatch(r"0\.\d+", cell)


def with_fractions(rows, spell):
    return [[spell(cell) if is_fraction(cell) else cell for cell in row] for row in rows]


def workbook(rows):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer) as book:
        sheet = book.add_worksheet()
        for at, row in enumerate(with_fractions(rows, float)):
            sheet.write_row(at, 0, row)
    return buffer.getvalue()


def decimal_commas(rows, separator):
    return text(with_fractions(rows, lambda cell: cell.replace(".", ",")), separator)


def indexed(rows):
    return [[at - 1 if at else "", *row] for at, row in enumerate(rows)]


FORMS = {
    "comma": text,
    "tab": lambda rows: text(rows, "\t"),
    "semicolon": lambda rows: text(rows, ";"),
    "semicolon with decimal commas": lambda rows: decimal_commas(rows, ";"),
    "tab with decimal commas": lambda rows: decimal_commas(rows, "\t"),
    "spaces": lambda rows: text(rows, " "),
    "all quoted": lambda rows: text(rows, quoting=csv.QUOTE_ALL),
    "CRLF": lambda rows: text(rows, ending="\r\n"),
    "CR": lambda rows: text(rows, ending="\r"),
    "no last line end": lambda rows: text(rows).rstrip(),
    "BOM": lambda rows: text(rows).encode("utf-8-sig"),
    "UTF-16": lambda rows: text(rows, "\t", "\r\n").encode("utf-16"),
    "Windows-1252": lambda rows: text(rows).encode("cp1252"),
    "gzip": lambda rows: gzip.compress(text(rows).encode()),
    "xlsx": workbook,
    "xlsx with titles": lambda rows: workbook([["Our results"], [], *rows]),
    "title lines": lambda rows: "Our results\nSaved in May\n\n" + text(rows),
    "padded title": lambda rows: text([["Our results"] + [""] * (len(rows[0]) - 1), *rows]),
    "empty rows": lambda rows: text([rows[0], [], *rows[1:3], [""] * len(rows[0]), *rows[3:], []]),
    "trailing empty column": lambda rows: text([[*row, ""] for row in rows]),
    "all at once": lambda rows: gzip.compress(
        f"Our results\n{decimal_commas([[*row, ''] for row in rows], ';')}\n".encode("utf-16")
    ),
}
WITH_A_HEADER = {
    "unnamed index": lambda rows: text(indexed(rows)),
    "upper-case header": lambda rows: text([[name.upper() for name in rows[0]], *rows[1:]]),
    "title with a delimiter": lambda rows: "Our results, run 3\n" + text(rows),
    "header twice": lambda rows: text([*rows[:3], [name.upper() for name in rows[0]], *rows[3:]]),
    "row names of R": lambda rows: text(
        [rows[0], *([at, *r] for at, r in enumerate(rows[1:], 1))], " "
    ),
    "reversed columns": lambda rows: text([row[::-1] for row in rows]),
}
OF_SCORES = {"percentages": lambda rows: text(with_fractions(rows, lambda x: f"{float(x):.1%}"))}
CASES = [
    pytest.param(sample, save, id=f"{kind}, {form}")
    for kind, sample in SAMPLES.items()
    for forms, apply in (
        (FORMS, True),
        (WITH_A_HEADER, sample.header),
        (OF_SCORES, "scores" in kind),
    )
    for form, save in forms.items()
    if apply
]


@pytest.mark.parametrize(("sample", "save"), CASES)
def test_saved_again(tmp_path, sample, save):
    content = save(sample.rows)
    (path := tmp_path / "file").write_bytes(
        content.encode() if isinstance(content, str) else content
    )
    assert sample.read(path) == sample.expected


@pytest.mark.parametrize("kind", SAMPLES)
def test_standard_input(monkeypatch, kind):
    sample = SAMPLES[kind]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text(sample.rows).encode())))
    assert sample.read("-") == sample.expected


def test_the_lines_of_a_submission_that_are_not_scores(tmp_path):
    sample = SAMPLES["long scores, no header"]
    prose = "01\tText\t0.123\tBinds DNA, and then RNA\n01\tText\tGO:0000001\t0.5\n"
    content = f"AUTHOR lab\nMODEL 1\nKEYWORDS other.\n{prose}" + text(sample.rows, "\t") + "END\n"
    (path := tmp_path / "file").write_text(content, encoding="utf-8")
    assert sample.read(path) == sample.expected
