"""libsvm, MEKA and the corners of ARFF; grouped digits and stray quotes in tables."""

import numpy as np
import polars as pl
import pytest

import hierisk as hr

CLUS = "@attribute class hierarchical x,x/y,z\n@data\n"
NUMERIC = "@relation r\n@attribute a numeric\n"
LABELS = "@attribute x/y {0,1}\n@attribute z {0,1}\n"


@pytest.fixture
def read(tmp_path, notes):
    def read(*texts, **options):
        paths = [tmp_path / f"data{at}" for at in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text, encoding="utf-8")
        X, y, h = hr.read_dataset(paths, note=notes.append, **options)
        X = X.to_numpy() if isinstance(X, pl.DataFrame) else X.toarray() if hasattr(X, "nnz") else X
        return X.tolist(), [{h.nodes[at] for at in row.nonzero()[0]} for row in y]

    return read


def prices(gap, *cells, other="1"):
    rows = (gap.join([f'"{cell}"', f'"{other}"', "a"]) for cell in cells)
    return "\n".join([gap.join(["price", "other", "label"]), *rows])


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (prices(",", "1,250", "300"), {"decimal": "."}, [1250, 300]),
        (prices(",", "1,250", "300"), {"decimal": ","}, [1.25, 300]),
        (prices(",", "1,250", "1,000,000", "-2,500.5"), {}, [1250, 1e6, -2500.5]),
        (prices(",", "1,250", "12,34,567"), {}, [1250, 1234567]),
        (prices(",", "1,250", other="0.5"), {}, [1250]),
        (prices("\t", "1,250", "0,125"), {}, [1.25, 0.125]),
        (prices(";", "1,250", "300"), {}, [1.25, 300]),
        (prices(";", "1.250", "2.500,75"), {}, [1250, 2500.75]),
        (prices(";", "1.250", other="0,5"), {}, [1250]),
        (prices(";", "1\N{NO-BREAK SPACE}250,5", "1'250"), {}, [1250.5, 1250]),
        (prices(",", "1.250", "2.375"), {}, [1.25, 2.375]),
    ],
)
def test_grouped_digits(read, text, options, expected):
    assert [row[0] for row in read(text, **options)[0]] == expected


@pytest.mark.parametrize("gap", [",", "\t"])
def test_a_comma_that_could_be_either_is_refused(read, gap):
    with pytest.raises(hr.HieriskError, match=r"line 2: '1,250'.*decimal='\.'"):
        read(prices(gap, "1,250", "300", "12,000"))


@pytest.mark.parametrize(
    "titles",
    [
        ['"Best pan', "kettle", 'pan 12"', "pot"],
        ["pot", '"Best pan', 'pan 12"', "lid"],
        ['"Best" pan', "kettle", "pot", "lid"],
        ["pot", '"Best pan', "kettle", "lid"],
        ['pan 12"', "kettle", 'pot 5"', "lid"],
    ],
)
def test_stray_quotes_between_tabs_are_text(read, titles):
    rows = "".join(f"{at}\t{title}\tc{at}\n" for at, title in enumerate(titles))
    X, y = read("id\ttitle\tlabel\n" + rows)
    assert [[title] for title in titles] == X
    assert y == [{f"c{at}"} for at in range(4)]


def test_amounts_with_a_unit_are_text_with_a_note(read, notes):
    assert read("price,label\n$12,a\n$3.50,b\n")[0] == [["$12"], ["$3.50"]]
    assert "'$12' is not a number" in notes[0]


def test_stray_quotes_between_commas_are_refused_and_prose_is_not(read):
    with pytest.raises(hr.HieriskError, match=r"line 2: .* joins several rows"):
        read('id,title,label\n1,"Best pan,a\n2,kettle,b\n3,pan 12",c\n4,pot,a\n')
    letter = "Dear Jo,\nThanks, bye"
    assert read(f'id,title,label\n1,"{letter}",a\n2,hi,b\n')[0] == [[letter], ["hi"]]


@pytest.mark.parametrize(
    "text",
    [
        NUMERIC + CLUS + "1,x/y,{2}\n3,z, {0.5}\n",
        NUMERIC + CLUS + "{0 1,1 x/y},{2}\n{0 3,1 z}\n",
        "@relation r\n@attribute a numeric % cm\n"
        "@attribute class hierarchical x,x/y,z % the labels\n@data\n1,x/y % first\n3,z\n",
        NUMERIC + "@attribute class hierarchical x/0/0,x/y/0,z/0/0\n@data\n1,x/y/0\n3,z/0/0\n",
        f"@relation 'pets: -C 2'\n{LABELS}@attribute a numeric\n@data\n1,0,1\n0,1,3\n",
        f"@relation 'pets: -C -2 -split 5'\n@attribute a real\n{LABELS}@data\n1,1,0\n3,0,1\n",
        f"@relation 'pets: -C 2'\n{LABELS}@attribute a numeric\n@data\n{{0 1,2 1}}\n{{1 1,2 3}}\n",
    ],
)
def test_ways_to_write_arff(read, text):
    assert read(text) == ([[1], [3]], [{"x", "x/y"}, {"z"}])


def test_percent_signs_in_arff(read):
    header = "@relation r\n@attribute c {'5\\%','9 %'} % one of {p,q}\n"
    assert read(header + CLUS + "'5\\%',z\n'9 %',z\n")[0] == [["5%"], ["9 %"]]


@pytest.mark.parametrize(
    ("entries", "nodes"),
    [("1/0/0,1/1/0,1/1/2,2/0/0", {"1", "1/1", "1/1/2", "2"}), ("1,1/0", {"1", "1/0"})],
)
def test_a_0_ends_a_path_unless_it_is_declared_as_a_node(read_text, entries, nodes):
    assert set(read_text(f"@relation r\n@attribute c hierarchical {entries}\n").nodes) == nodes


@pytest.mark.parametrize(
    ("text", "second"),
    [
        (f"{NUMERIC}{CLUS}1,x/y\n2,?\n3,z\n", [np.nan] * 3),
        ("a,label\n1,x/y\n2,?\n3,z\n", [np.nan] * 3),
        ("a,label\n1,x/y\n2,\n3,z\n", [0, 0, 0]),
        ("MEKA?,1,2", [np.nan, np.nan, 1]),
        ("MEKA1,?,2", [1, 1, np.nan]),
    ],
)
def test_a_question_mark_is_an_unknown_label(text, second, tmp_path):
    if text.startswith("MEKA"):
        text = f"@relation 'p: -C 2'\n{LABELS}@attribute a real\n@data\n1,0,1\n{text[4:]}\n0,1,3\n"
    (tmp_path / "data").write_text(text)
    _, y, h = hr.read_dataset(tmp_path / "data")
    assert h.nodes == ("x", "x/y", "z")
    np.testing.assert_array_equal(y, [[1, 1, 0], second, [0, 0, 1]])


def test_libsvm(read):
    rows, labels = [[0.5, 0, 0.25], [0, 1, 0], [2, 0, 0]], [{0, 2}, {1}, set()]
    assert read("# made by hand\n0,2 1:0.5 3:0.25\n1 qid:4 2:1 # x\n 1:2\n") == (rows, labels)
    assert read("3 3 3\n0,2 0:0.5 2:0.25\n1 1:1\n 0:2\n") == (rows, labels)
    assert read("0,2 0:0.5 2:0.25\n", "1 1:1\n", " 0:2\n") == (rows, labels)
    assert read("1 1:1\n", first_index=0)[0] == [[0, 1]]


def test_fasttext_training_lines(read):
    assert read("__label__a __label__b it rains\n__label__a sun\n") == (
        [["it rains"], ["sun"]],
        [{"a", "b"}, {"a"}],
    )


def test_an_always_empty_list_is_left_out(read, notes):
    assert read('{"label": "a", "words": ["x", "y"], "keys": []}\n' * 2)[0] == [["x y"]] * 2
    assert "'keys', which is empty" in notes[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 1:1\n\n1 3:1 2:1\n1 1:1\n", "line 3 is not a line of libsvm"),
        ("1 1:1\n0.5 1:1\n", "line 2: labels must be whole"),
        ("3 1 2\n1 0:1\n", "declares 3 rows"),
        ("1 2000000000:1\n", "HIERISK_MAX_FEATURES"),
        (
            "@relation 'p: -C 1'\n@attribute l {a,b}\n@attribute a real\n@data\na,2\n",
            "multi-target",
        ),
        ("1 | price:0.2 size:3\n", "no name in the first row is known"),
        ("a|label\n1|x\n", "delimiter"),
    ],
)
def test_mistakes_are_named(read, text, cause):
    with pytest.raises(hr.HieriskError, match=cause):
        read(text)
