import csv
import io
import random
from collections import Counter

import polars as pl
import pytest

from hierisk.errors import HieriskError
from hierisk.io import delimited, records
from hierisk.io.columns import TableOptions
from hierisk.io.source import open_source
from hierisk.io.tables import open_table

ROWS = [("id", "a", "b"), ("01", "NA", "1.10"), ("null", "1e5", "é")]


@pytest.fixture
def table_of(tmp_path, notes):
    def table(text, header=True, **options):
        path = tmp_path / "t"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        with open_source(path) as source:  # these files are all read in place
            return open_table(source, TableOptions(header=header), lambda _: 0, **options)

    return table


@pytest.mark.parametrize(
    "text",
    [
        "id,a,b\n01,NA,1.10\nnull,1e5,é\n",
        "id\ta\tb\r\n01\tNA\t1.10\r\nnull\t1e5\té",
        "sep=;\nid;a;b\n01;NA;1.10\nnull;1e5;é\n",
        "id    a   b\n  01 NA\t1.10 \r\nnull 1e5 é\n",
        'id, a, b\n01, "NA", 1.10\nnull, 1e5, é\n',
        '"id","a","b"\n"01","NA","1.10"\n"null","1e5","é"\n',
        "id,a,b,\n01,NA,1.10,\nnull,1e5,é,\n",
        "id,a,b\n01,NA,1.10,\nnull,1e5,é,\n",
        "My title,,\n,,\nid,a,b\n\n01,NA,1.10\n , ,\nnull,1e5,é\n\n",
        "Run 3, final\n\nid\ta\tb\n01\tNA\t1.10\nnull\t1e5\té\n",
        '# one, two, three\nid,a,b\n01,NA,1.10\n# a 5" note\nnull,1e5,é\n#end\n',
        "```csv\nid,a,b\n01,NA,1.10\nnull,1e5,é\n```\n",
    ],
)
def test_every_shape_gives_the_same_cells(table_of, text):
    table = table_of(text)
    assert table.width == 3
    assert table.head == [list(row) for row in ROWS]
    assert table_of(text, header=False).read().cells.rows() == ROWS
    assert table.read().cells.rows() == ROWS[1:]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("a;0,5\nb;0,25\n", [("a", "0,5"), ("b", "0,25")]),
        ("id,labels\nx,a;b\ny,c;d\n", [("id", "labels"), ("x", "a;b"), ("y", "c;d")]),
        ("big cat,small cat\nold dog,\n", [("big cat", "small cat"), ("old dog", "")]),
        ("root,\nleaf,root\nalone\n", [("root", ""), ("leaf", "root"), ("alone", "")]),
        ('a,5" disk\nb,c\n', [("a", '5" disk'), ("b", "c")]),
        ("#1,a\n#2,b\n", [("#1", "a"), ("#2", "b")]),
        ('"a" "b"\n"x" 0.5 1\n', [("", "a", "b"), ("x", "0.5", "1")]),
        ("a\nb\n", [("a",), ("b",)]),
    ],
)
def test_first_rows_and_odd_cells_are_not_lost(table_of, text, rows):
    table = table_of(text)
    assert tuple(table.head[0]) == rows[0]
    assert table.read().cells.rows() == rows[1:]


@pytest.mark.parametrize("block_bytes", [1, 50, 2**20])
def test_blocks_agree_with_the_csv_module(table_of, monkeypatch, block_bytes):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block_bytes)
    cells = ["a", "01", 'say "hi"', "x,y", "two\nlines", "x\n# kept\n\ny", "", "é"]
    draw = random.Random(0)
    rows = [ROWS[0], *((f"r{at}", *draw.choices(cells, k=2)) for at in range(80))]
    buffer = io.StringIO()
    csv.writer(buffer).writerows(rows)
    assert table_of(buffer.getvalue(), header=False).read().cells.rows() == rows


@pytest.mark.parametrize("block_bytes", [1, 2**20])
def test_place_counts_every_line_of_the_file(table_of, notes, monkeypatch, block_bytes):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block_bytes)
    table = table_of(
        'Title\n\na,b\n# note\n"x\ny",1\n\nEND\nz,2\n', skipped=f"{delimited.COMMENT}|END"
    )
    assert table.read().cells.rows() == [("x\ny", "1"), ("z", "2")]
    assert [str(table.read().place(row))[-6:] for row in (0, 1)] == ["line 5", "line 9"]
    assert [note.split(": ", 1)[1] for note in dict.fromkeys(notes)] == [
        "skipped 1 title line: 'Title'",
        "skipped 2 lines of comments or metadata",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n1,2\n1,2,3\n1,2\n", "line 4 has 3 cells"),
        ("a,b,\n" * 300 + "1,2,3\n", "line 301 has 3 cells"),
        ('a,b\n1,2\n3,"cut', "line 3: the quoting is broken"),
        ("# only\n,,\n", "has no rows"),
    ],
    ids=["long row", "late cell", "open quote", "no rows"],
)
def test_bad_tables_are_refused(table_of, text, message):
    with pytest.raises(HieriskError, match=message):
        table_of(text).read()


def parquet(**columns):
    buffer = io.BytesIO()
    pl.DataFrame(columns).write_parquet(buffer)
    return buffer.getvalue()


def test_parquet(table_of, monkeypatch):
    monkeypatch.setattr(records, "PARQUET_CELLS", 1)
    table = table_of(parquet(id=["01", None], n=[7, 8]))
    assert table.head == [["id", "n"], ["01", "7"], ["", "8"]]
    assert table.read().cells.rows() == [("01", 7), (None, 8)]
    assert table.read().place(1).endswith("row 2")


def test_bad_parquet_is_refused(table_of):
    with pytest.raises(HieriskError, match="truncated or damaged"):
        table_of(parquet(a=[1, 2])[:-20])
    with pytest.raises(HieriskError, match="'a' holds List"):
        table_of(parquet(a=[[1], [2]])).read().text(0)


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_damaged_text_is_refused_or_read_as_the_csv_module_reads_it(table_of, delimiter):
    draw, outcomes = random.Random(delimiter), Counter()
    cells = ["a", "01", "é", "two words", f"x{delimiter}y", "two\nlines"]
    for _ in range(150):
        rows = [ROWS[0], *((f"r{at}", *draw.choices(cells, k=2)) for at in range(12))]
        csv.writer(buffer := io.StringIO(), delimiter=delimiter, lineterminator="\n").writerows(
            rows
        )
        text, noise = buffer.getvalue(), draw.choice(['"', delimiter, "\n", ""])
        at = draw.randrange(text.index("r2"), len(text))
        text = text[:at] + noise + text[at + draw.randrange(3) :]
        try:
            found = table_of(text).read().cells.rows()
        except HieriskError as error:
            assert error.place is not None, text  # noqa: PT017
            outcomes["refused"] += 1
            continue
        quoting = [csv.QUOTE_MINIMAL] + [csv.QUOTE_NONE] * (delimiter == "\t")
        readers = (csv.reader(io.StringIO(text), delimiter=delimiter, quoting=q) for q in quoting)
        whole = ([(*r, "", "")[:3] for r in reader if "".join(r).strip()][1:] for reader in readers)
        assert found in whole, text
        outcomes["read"] += 1
    assert min(outcomes["refused"], outcomes["read"]) >= 15, outcomes
