import csv
import gzip
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.sparse import issparse

import hierisk as hr
from hierisk.cli.terminal import warnings_as_notes
from hierisk.io import delimited
from hierisk.io.columns import TableOptions
from hierisk.io.scores import ScoreOptions, long, open_scores, wide

TREE = hr.Hierarchy.from_edges([("a", "b"), ("a", "c")])
IDS = ["01", "NA"]
VALUES = [[0.9, 0.5, 0.0], [0.25, 0.0, 1.0]]


@pytest.fixture
def read(tmp_path):
    def read(content, hierarchy=TREE, **options):
        path, notes = content, []
        if isinstance(content, str):
            path = tmp_path / "scores"
            path.write_bytes(content.encode())
        named = [name for name in options if name.endswith("_column") or name == "header"]
        table = TableOptions(**{name: options.pop(name) for name in named})
        with (
            warnings_as_notes(notes.append),
            open_scores(path, hierarchy, ScoreOptions(**options, table=table)) as got,
        ):
            batches = list(got.batches())
        blocks = [batch.values for batch in batches]
        assert all(block.dtype == np.float64 for block in blocks)
        assert all(b.has_canonical_format if issparse(b) else b.flags.c_contiguous for b in blocks)
        return SimpleNamespace(
            nodes=got.nodes,
            ids=pl.concat([batch.ids for batch in batches]).to_list(),
            values=np.vstack([b.toarray() if issparse(b) else b for b in blocks]).tolist(),
            batches=len(batches),
            notes="\n".join(notes),
        )

    return read


@pytest.mark.parametrize("hierarchy", [TREE, None])
@pytest.mark.parametrize(
    "text",
    [
        "id,a,b,c\n01,0.9,0.5,0\nNA,0.25,0,1\n",
        ",a,b,c\n01,0.9,0.5,0\nNA,0.25,0,1\n",
        ",Gene ID,a,b,c\n0,01,0.9,0.5,0\n1,NA,0.25,0,1\n",
        "a,b,c,ID\n0.9,0.5,0,01\n0.25,0,1,NA\n",
        "Scores;;;\nid;a;b;c\n01;0,9;0,5;0\nNA;0,25;0;1\n",
        "id\ta\tb\tc\n01\t0,9\t50%\t0\nNA\t25 %\t0\t100%\n",
        '"a" "b" "c"\n"01" 0.9 0.5 0\n"NA" 0.25 0 1\n',
        "01\ta\t0.9\n01\tb\t0.5\nNA\ta\t0.25\nNA\tc\t1\n",
        "01 a 0.9\nNA  a  0.25\n01 b 0.5\nNA c 1\n",
        "who,what,how much\n01,a,0.9\nNA,a,0.25\n01,b,0.5\nNA,c,1\n",
        "Score,Term,Protein\n0.9,a,01\n0.5,b,01\n0.25,a,NA\n1,c,NA\n",
        ",x,y,z\n0,01,a,0.9\n1,01,b,0.5\n2,NA,a,0.25\n3,NA,c,1\n",
        "0,1,2\n01,a,0.9\n01,b,0.5\nNA,a,0.25\nNA,c,1\n",
    ],
)
def test_every_layout_gives_the_same_scores(read, text, hierarchy):
    is_unknown = hierarchy is None and text.startswith(("who", ",x", "0,1"))
    got = read(text, hierarchy, layout="long" if is_unknown else "auto")
    assert (got.nodes, got.ids, got.values) == (("a", "b", "c"), IDS, VALUES)


def test_wide_columns_are_matched_by_name_in_any_case(read):
    got = read("id,C,a, b\n01,0,0.9,0.5\nNA,1,0.25,0\n")
    assert got.values == VALUES
    assert "mapped 1 label" in got.notes


def test_rows_without_ids_are_numbered(read):
    got = read("a,b,c\n0.9,0.5,0\n0.25,0,1\n")
    assert (got.ids, got.values) == ([1, 2], VALUES)
    assert "numbered from 1" in got.notes


def test_three_columns_of_numbers(read):
    numbered = hr.Hierarchy.from_edges([(1, 2)])
    for hierarchy in (numbered, None):
        for text in ("id,1,2\n7,0.5,0.25\n", "7,1,0.5\n7,2,0.25\n"):
            got = read(text, hierarchy)
            assert (got.ids, got.values) == (["7"], [[0.5, 0.25]])
    unnamed = "u,v,w\n7,1,0.5\n7,2,0.25\n"
    with pytest.raises(hr.HieriskError, match="label_column"):
        read(unnamed, None)
    for got in (read(unnamed, numbered), read(unnamed, None, layout="long")):
        assert (got.ids, got.values) == (["7"], [[0.5, 0.25]])
    assert read("7,1,1\n7,2,0.5\n", numbered).values == [[1, 0.5]]


def test_a_wide_table_with_label_and_score_columns_is_not_long(read):
    got = read("id,label,score,a,b,c\nx,b,0.9,0.9,0.5,0\n", unknown="drop")
    assert got.values == VALUES[:1]
    assert "dropped 2 columns" in got.notes


def test_id_column(read):
    got = read("id,key,a,b,c\nx,k,0.9,0.5,0\n", id_column="key", unknown="drop")
    assert got.ids == ["k"]


def test_cafa_lines_are_skipped_and_counted(read):
    got = read(
        "AUTHOR Team 1\nMODEL 1\nKEYWORDS sequence alignment, orthologs.\n01\ta\t0.9\n"
        "01\tText\tGO:0000001\t0.80\n01\tb\t0.5\nNA\ta\t0.25\nNA\tc\t1.00\nEND\n"
    )
    assert (got.ids, got.values) == (IDS, VALUES)
    assert "skipped 5 lines" in got.notes


def test_repeated_pairs_keep_the_maximum(read):
    got = read("x,b,0.5\nx,a,0\nx,b,0.75\ny,a,0.5\nx,b,0.25\n")
    assert got.values == [[0, 0.75, 0], [0.5, 0, 0]]
    assert "merged 2 repeated" in got.notes


@pytest.mark.parametrize("text", ["id,a,old,b\nx,1,0.75,0.5\n", "x,a,1\nx,old,0.75\nx,b,0.5\n"])
def test_aliases_are_mapped_and_merged(read, text):
    got = read(text, hr.Hierarchy(("a", "b"), np.array([[0, 1]]), aliases={"old": "b"}))
    assert got.values == [[1, 0.75]]
    assert "'old' to 'b'" in got.notes
    assert "merged 1" in got.notes


def test_lookalikes(read):
    got = read("x,cafe\u0301,0.5\nx ,café,1\ny,café,1\n", hr.Hierarchy.from_paths(["café"]))
    assert (got.ids, got.values) == (["x", "y"], [[1], [1]])
    assert "kept apart 2 ids" in read("cafe\u0301,a,1\ncafé,a,1\n").notes


def test_an_id_stays_when_all_its_labels_are_dropped(read):
    got = read("x,z,0.5\ny,a,0.5\ny,z,0.1\n", unknown="drop")
    assert (got.ids, got.values) == (["x", "y"], [[0, 0, 0], [0.5, 0, 0]])
    assert "dropped 2 rows with 1 label" in got.notes


@pytest.mark.parametrize(("missing", "filled"), [("zero", 0), ("descendants", 0.5)])
def test_filling_leaves_given_scores_alone(read, missing, filled):
    chain = hr.Hierarchy.from_edges([("a", "b"), ("b", "c")])
    got = read("id,b,c\nx,0.25,0.5\n", chain, missing=missing)
    assert got.values == [[filled, 0.25, 0.5]]
    assert "no column for 1 node" in got.notes


def test_scales(read):
    assert read("id,a,b,c\nx,90,50%,0\n", scale="percent").values == VALUES[:1]
    logits = read(f"x,a,{np.log(9)}\nx,b,0\nx,c,-inf\n", scale="logit")
    np.testing.assert_allclose(logits.values, VALUES[:1])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("id,a,b,c\nx,1,1,1\n\ny,1,,1\n", {}, "line 4, column 'b': the score is missing"),
        ("id,a,b,c\nx,1,1,1\ny,1,NaN,1\n", {}, "line 3, column 'b': the score 'NaN' is not"),
        ("id,a,b,c\nx,1,1,1\ny,1,0.", {}, "line 3, column 'c': .* cut short"),
        ("id,a,b,c\nx,1,-2,1\n", {}, "line 2, column 'b'.*scale='logit'.*scale='percent'"),
        ("id,a,b,c\nx,1,101,1\n", {"scale": "percent"}, r"outside \[0, 100\]"),
        ("id,a,b,c\nx,1,1,1\nx,1,1,1\n", {}, "line 3: the id 'x' is repeated from .*line 2"),
        ("id,a,b,c\nx,1,1,1\n,1,1,1\n", {}, "line 3, column 'id': the cell is empty"),
        ("id,a,b,c,a\nx,1,1,1,1\n", {}, "header repeats 'a'"),
        ("id,a,b\nx,1,1\n", {}, "no column for 1 node .*'c'.*missing='zero'"),
        ("id,a,b,c,d\nx,1,1,1,1\n", {}, "unknown label 'd'.*unknown='drop'"),
        ('id,a,b,c\nx,1,1,1\ny,1,1,"', {}, "line 3: the quoting is broken"),
        ("id,a,b,c\n", {}, "no rows"),
        ("id,label,score\n", {}, "no rows"),
        ("0.1,0.2,0.3\n0.4,0.5,0.6\n", {}, "needs a header"),
        ("x,a,0.5\nx,d,0.5\ny,d,1\n", {}, "line 2: unknown label 'd'.*2 rows"),
        ("x,z,0.5\ny,z,0.5\n", {"unknown": "drop"}, "no label is a node"),
        ("x,a,\nx,b,0.5\n", {}, "line 1, column 3: the score is missing"),
        ("x,a,0.5\nx,b,0.5\ny,a", {}, "line 3, column 3: the score is missing"),
        ("id,a,b,c\nx,1,1,1\n", {"layout": "long"}, "a long one the three columns"),
        ("id,a,b,c\nx,1,1,1\n", {"id_column": "key"}, "no column 'key'"),
        ("u,v,label,score\nx,y,a,1\n", {}, "Name the columns with id_column"),
        ("x,a,1\n", {"scale": "odds"}, "scale must be one of"),
    ],
)
def test_errors_name_the_cause_and_the_place(read, text, options, message):
    with pytest.raises(hr.HieriskError, match=message):
        read(text, **options)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("shape", ["wide", "grouped", "shuffled"])
def test_results_do_not_depend_on_blocks_or_batches(read, tmp_path, monkeypatch, shape, suffix):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 600)
    monkeypatch.setattr(long, "_STRIDE", 4)
    monkeypatch.setattr(long, "BATCH_ENTRIES", 40)
    monkeypatch.setattr(long, "BATCH_ROWS", 25)
    monkeypatch.setattr(wide, "BATCH_CELLS", 12)
    values = np.random.default_rng(0).random((60, 3))
    frame = pl.DataFrame(values, schema=["a", "b", "c"]).with_columns(
        id=pl.format("r{}", pl.row_index())
    )
    if shape != "wide":
        frame = frame.unpivot(index="id", variable_name="label")
        frame = frame.sort("id") if shape == "grouped" else frame.sample(180, shuffle=True, seed=0)
    path = tmp_path / f"scores.{suffix}"
    getattr(frame, f"write_{suffix}")(path)
    got = read(path)
    assert got.batches > 3
    assert got.ids == list(dict.fromkeys(frame["id"]))
    assert got.values == [values[int(name[1:])].tolist() for name in got.ids]


def test_an_id_repeated_in_a_later_block_is_found(read, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1)
    with pytest.raises(hr.HieriskError, match=r"line 4: the id 'x' is repeated from .*line 2"):
        read("id,a,b,c\nx,1,1,1\ny,1,1,1\nx,1,1,1\n")


@pytest.mark.parametrize("writer", ["to_csv", "to_parquet", "to_excel"])
def test_frames_as_pandas_saves_them(read, tmp_path, writer):
    path = tmp_path / "scores.xlsx"
    getattr(pd.DataFrame(VALUES, index=IDS, columns=["a", "b", "c"]), writer)(path)
    got = read(path)
    assert (got.ids, got.values) == (IDS, VALUES)


def test_parquet_keeps_integer_ids_and_names_a_null(read, tmp_path):
    path = tmp_path / "scores.parquet"
    pl.DataFrame({"id": [9, 4], "label": [2, 1], "score": [0.5, 1]}).write_parquet(path)
    got = read(path, hr.Hierarchy.from_edges([(1, 2)]))
    assert (got.ids, got.values) == ([9, 4], [[0, 0.5], [1, 0]])
    pl.DataFrame({"id": [9, 4], "a": [0.5, None]}).write_parquet(path)
    with pytest.raises(hr.HieriskError, match="row 2, column 'a': the score is missing"):
        read(path, None)


def test_real_wide_scores(read, data):
    path = data / "scores/eisen_FUN.scores.csv.gz"
    got = read(path, hr.read_hierarchy(data / "scores/eisen_FUN.hierarchy.txt"))
    with gzip.open(path, "rt") as file:
        rows = list(csv.DictReader(file))
    assert got.ids == [row["id"] for row in rows]
    assert got.values == [[float(row[node]) for node in got.nodes] for row in rows]


def test_real_long_scores(read, data):
    path = data / "scores/eisen_GO.scores.tsv.gz"
    hierarchy = hr.read_hierarchy(data / "scores/eisen_GO.hierarchy.csv")
    got = read(path, hierarchy)
    expected = np.zeros((835, 3573))
    row_of = {name: at for at, name in enumerate(got.ids)}
    with gzip.open(path, "rt") as file:
        for name, label, score in map(str.split, file):
            expected[row_of[name], hierarchy.index(label)] = float(score)
    assert got.values == expected.tolist()


def test_parquet_with_over_a_thousand_columns(tmp_path):
    names = [f"n{column}" for column in range(1100)]
    values = np.random.default_rng(0).random((3, len(names)))
    pl.DataFrame(values, schema=names).write_parquet(tmp_path / "wide.parquet")
    with open_scores(tmp_path / "wide.parquet", None, options=ScoreOptions()) as scores:
        assert np.array_equal(next(scores.batches()).values, values)


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ("x,b,0.5\ny,a,0.25\nx,a,0.75\n", [[0.75, 0.5, 0, 0], [0.25, 0, 0, 0]]),
        # Only the hierarchy shows that this one is wide.
        ("id,label,score\nx,1,0\ny,0,1\n", [[0, 0, 1, 0], [0, 0, 0, 1]]),
    ],
)
def test_a_hierarchy_that_comes_late_still_settles_the_layout(read, content, values):
    hierarchy = hr.Hierarchy.from_edges([("a", "b"), ("a", "label"), ("a", "score")])
    found = read(content, lambda: hierarchy, missing="zero")
    assert (found.ids, found.values) == (["x", "y"], values)
