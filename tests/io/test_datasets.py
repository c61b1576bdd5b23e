import gzip
import json

import numpy as np
import polars as pl
import pytest
from scipy import sparse

import hierisk as hr

HEADER = """% a comment
@RELATION toy
@ATTRIBUTE 'a b' numeric
@attribute c REAL
@ATTRIBUTE class hierarchical x/1,x,y
@DATA
"""
TREE = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog"), ("plant", "oak; old")])


@pytest.fixture
def read(tmp_path):
    def read(*texts, **options):
        paths = [tmp_path / f"part{number}" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text, encoding="utf-8")
        return hr.read_dataset(paths, **options)

    return read


def named(y, h):
    return [{h.nodes[column] for column in np.flatnonzero(row)} for row in y]


def test_dense_arff(read):
    X, y, h = read(HEADER + "1, ?,x/1@y\r\n\n% skipped\n-2.5,3,x\n")
    np.testing.assert_array_equal(X, [[1, np.nan], [-2.5, 3]])
    assert h.nodes == ("x/1", "x", "y")
    assert y.dtype == bool
    assert named(y, h) == [{"x", "x/1", "y"}, {"x"}]


@pytest.mark.parametrize("rows", ["{0 4, 2 x/1}\n{1 ?,2 y}\n{}", "{1 4, 3 x/1}\n{2 ?,3 y}\n{ }"])
def test_sparse_arff_counts_from_0_or_1(read, rows):
    X, y, h = read(HEADER + rows)
    assert isinstance(X, sparse.csr_array)
    np.testing.assert_array_equal(X.toarray(), [[4, 0], [0, np.nan], [0, 0]])
    assert named(y, h) == [{"x", "x/1"}, {"y"}, set()]


@pytest.mark.parametrize(
    "rows",
    ["01,'it\\'s, so',x\n2,'?',y\n?,?,y", "{1 'it\\'s, so',2 x}\n{0 2,1 '?',2 y}\n{0 ?,1 ?,2 y}"],
)
def test_nominal_and_string_attributes_keep_their_spelling(read, rows):
    X, _, _ = read(HEADER.replace("numeric", "{01, 2}").replace("REAL", "string") + rows)
    assert X.to_dict(as_series=False) == {"a b": ["01", "2", None], "c": ["it's, so", "?", None]}


def test_arff_edges_hang_from_the_implicit_root(read):
    _, y, h = read(HEADER.replace("x/1,x,y", "root/a,root/b,a/c,b/c") + "1,2,c")
    assert (h.roots, h.parents("c"), y.tolist()) == (("a", "b"), ("a", "b"), [[True] * 3])


def test_a_file_of_over_a_thousand_columns(read):
    names = [f"f{number}" for number in range(1100)]
    X, _, _ = read(",".join([*names, "label"]) + "\n" + "1," * 1100 + "a\n")
    assert X.shape == (1, 1100)


def test_csv_with_paths_and_ids(read):
    X, y, h = read("id,size,labels\n007,1.5,b > z|a\n008,NA,b\n009,2,\n")
    np.testing.assert_array_equal(X, [[1.5], [np.nan], [2]])
    assert h.nodes == ("a", "b", "b > z")
    assert named(y, h) == [{"a", "b", "b > z"}, {"b"}, set()]


@pytest.mark.parametrize(
    "cell", ["cat|dog", "cat; dog", '"cat,dog"', "\"['cat', 'dog']\"", "animal/cat@animal/dog"]
)
def test_ways_to_write_two_labels(read, cell):
    _, y, h = read(f"size,label\n1,{cell}\n", hierarchy=TREE)
    assert named(y, h) == [{"animal", "cat", "dog"}]


def test_a_known_label_is_not_split(read):
    _, y, h = read("size,label\n1,oak; old\n2,cat\n", hierarchy=TREE)
    assert named(y, h) == [{"plant", "oak; old"}, {"animal", "cat"}]


def test_json_lines_with_lists_of_text(read):
    rows = [{"token": ["a", "b"], "label": ["cat"]}, {"token": ["7"], "label": []}]
    X, y, h = read("\n".join(map(json.dumps, rows)), hierarchy=TREE)
    assert X["token"].to_list() == ["a b", "7"]
    assert named(y, h) == [{"animal", "cat"}, set()]


def test_parquet_labels_keep_their_type(tmp_path):
    pl.DataFrame({"x": [1, None], "kind": [10, 9]}).write_parquet(tmp_path / "d")
    X, y, h = hr.read_dataset(tmp_path / "d", label_column="kind")
    np.testing.assert_array_equal(X, [[1], [np.nan]])
    assert (h.nodes, named(y, h)) == ((9, 10), [{10}, {9}])


def test_files_are_stacked_by_column_name(read):
    X, y, h = read("n,code,label\n1,01,a/b\n", "label,code,n\nc, x ,2\n")
    assert X.to_dict(as_series=False) == {"n": [1, 2], "code": ["01", "x"]}
    assert named(y, h) == [{"a", "a/b"}, {"c"}]


def test_a_stray_word_among_numbers_is_reported(read):
    notes = []
    read("n,label\n" + "1,a/b\n" * 3 + "1O,a\n", note=notes.append)
    assert any("line 5: '1O' is not a number" in note for note in notes)


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        ([HEADER + "1,2,x\n1,x"], {}, "line 8 has 2 values"),
        ([HEADER + "1,oops,x"], {}, "line 7: 'c' is numeric, but holds 'oops'"),
        ([HEADER + "{1 oops}"], {}, "line 7: 'c' is numeric, but holds 'oops'"),
        ([HEADER + "1,2,x\n1,2,z"], {}, "line 8: the hierarchy has no label 'z'"),
        ([HEADER + "1,2,x@?"], {}, "line 7: . says that a row's labels are unknown"),
        ([HEADER + "{0 1,9 x}"], {}, "line 7: '9 x' must be an index"),
        ([HEADER + "{0 1}\n{0 1"], {}, "line 8: a sparse row"),
        ([HEADER.replace("REAL", "{p,q}") + "1,r,x"], {}, "line 7: 'r' is not among"),
        ([HEADER], {}, "no rows"),
        ([HEADER + "1,2,x", HEADER.replace(",y", "") + "1,2,x"], {}, "different hierarchies"),
        (["a,b\n1,x\n"], {}, "with label_column"),
        (["a,b\n1,x\n"], {"label_column": "c"}, "no column 'c'"),
        (["a,label\n1,x\n"], {"drop": ["a"]}, "no column left"),
        (["a,label\n1,x\n", "b,label\n1,x\n"], {}, "part0 has no column 'b'"),
        (["a,label\n1,cat\n2,catt\n"], {"hierarchy": TREE}, "line 3.*did you mean 'cat'"),
        (['{"a": 1, "label": "x"}\n\n{"a": 2, "lab'], {}, "line 3 is not a whole JSON object"),
        (['{"a": {"b": 1}, "label": "x"}'], {}, "column 'a'.*with drop"),
    ],
)
def test_errors_name_the_place(read, texts, options, message):
    with pytest.raises(hr.HieriskError, match=message):
        read(*texts, **options)


def test_hierarchy_of_an_arff_header(tmp_path):
    (tmp_path / "h").write_text(HEADER)
    assert hr.read_hierarchy(tmp_path / "h").edges == (("x", "x/1"),)


def test_taxonomy_file(tmp_path):
    (tmp_path / "h").write_text("Root\tA/B\tC\nC\tD, E\n")
    h = hr.read_hierarchy(tmp_path / "h")
    assert (h.nodes, h.edges) == (("A/B", "C", "D, E"), (("C", "D, E"),))


@pytest.mark.parametrize(("name", "nodes"), [("eisen_GO", 3573), ("seq_FUN", 499)])
def test_clus_splits_agree(data, name, nodes):
    paths = [data / "clus" / f"{name}.{split}.arff.gz" for split in ("valid", "test")]
    (valid, _, first), (test, y, h) = map(hr.read_dataset, paths)
    assert first == h == hr.read_hierarchy(paths[0])
    assert (valid.shape[1], len(h)) == (test.shape[1], nodes)
    last = gzip.decompress(paths[1].read_bytes()).decode().split()[-1].rpartition(",")[2]
    np.testing.assert_array_equal(y[-1:], h.encode([last.split("@")]))


def test_real_taxonomies(data):
    assert len(hr.read_hierarchy(data / "hierarchies" / "rcv1.taxonomy")) == 103
    text = data / "text"
    X, y, _ = hr.read_dataset(text / "hwv_val.json.gz", hierarchy=text / "hwv.taxonomy")
    assert (X.shape, y.shape) == ((1602, 1), (1602, 1186))
