"""A table with many columns is parsed as one column of arrays, which must change no result."""

import numpy as np
import pytest

import hierisk as hr
from hierisk.errors import collecting
from hierisk.io import delimited
from hierisk.io.columns import TableOptions
from hierisk.io.source import open_source
from hierisk.io.tables import open_table

FLAT = hr.Hierarchy.from_edges([], nodes=["a", "b", "c"])
TABLES = [
    "id,a,b,c\nx,1,0,0\ny,0,1,1\n",
    "id,a,b,c\r\nx,1,0,0\r\ny,0,1,1",
    "c,id,a,b\n0,x,1,0\n1,y,0,1\n",
    "a,b,c\n1,0,0\n0,1,1\n",
    '"","a","b","c"\n"x,1",1,0,0\n"say ""y""",0,1,1\n',
    'id,a,b,c\n"two\nlines",1,0,0\ny,0,1,2.5\n',
    'id,a,b,c\n"two\nlines",1,0,0\ny,0,1,1\n',
    "id;a;b;c\nx;1,0;0;0\ny;0;1;1,0\n",
    "id, a, b, c\nx, 1, 0, 0\ny, 0, 1, 1\n",
    "id  a b c\nx   1 0 0\n y  0 1 1\n",
    "id,a,b,c,\nx,1,0,0,\ny,0,1,1,\n",
    "id,a,b,c,\nx,1,0,0,\ny,0,1,1\n",
    "id,a,b,c,note\nx,1,0,0,fine\ny,0,1,1,\n",
    "A title\n\nid,a,b,c\n\nx,1,0,0\n# note\n,,,\nID,A,B,C\ny,0,1,1\n\n",
    "id\ta\tb\tc\nx\t100%\t0%\t0\ny\t0\t1\t1\n",
    "id,a,b,c\n\nx,1,0,0\n\ny,0,7,1\n",
    "id,a,b,c\nx,1,0,0\ny,0,,1\n",
    "id,a,b,c\nx,1,0,0\ny,0,NaN,1\n",
    "id,a,b,c\nx,1,0,0\ny,0,some,1\n",
    "id,a,b,c\nx,1,0,0\nx,0,1,1\n",
    "id,a,b,c\nw,1,0,0\nx,1,0,0\ny,0,1\nz,0,1,1,1\nv,1,0,0\nu,1,0,0\n",
    'id,a,b,c\nx,1,0,0\n"y,0,1,1\n',
]


def outcome(read, path):
    with collecting((notes := []).append):
        try:
            ids, values = read(path, FLAT, unknown="drop")
        except hr.HieriskError as error:
            return str(error)
    values = getattr(values, "y", values)
    return ids, str(values.toarray() if hasattr(values, "toarray") else values), notes


@pytest.mark.parametrize("text", TABLES)
def test_packed_rows_give_the_same_results_and_errors(saved, monkeypatch, text):
    path, readers = saved(text), (hr.read_scores, hr.read_labels)
    usual = [outcome(read, path) for read in readers]
    monkeypatch.setattr(delimited, "MANY_COLUMNS", 1)
    assert [outcome(read, path) for read in readers] == usual


def test_a_wide_file_is_packed_without_a_column_for_each_label(saved, monkeypatch):
    monkeypatch.setattr(delimited.Dialect, "_read", None)
    names = [f"n{at}" for at in range(delimited.MANY_COLUMNS + 1)]
    values = np.random.default_rng(0).random((3, len(names)))
    rows = (",".join([f'"r,{at}"', *map(repr, row)]) for at, row in enumerate(values.tolist()))
    path = saved("\n\n".join([",".join(["id", *names]), *rows]))
    ids, scores = hr.read_scores(path, hr.Hierarchy.from_edges([], nodes=names[::-1]))
    assert ids == ["r,0", "r,1", "r,2"]
    assert np.array_equal(scores, values[:, ::-1])
    with open_source(path) as source:
        table = open_table(source, TableOptions(header=True), lambda _: 0)
        assert table.read(range(1, table.width)).cells.shape == (3, 1)
