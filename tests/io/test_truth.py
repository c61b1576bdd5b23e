import numpy as np
import polars as pl
import pytest

import hierisk as hr
from hierisk.io.columns import TableOptions
from hierisk.io.decisions import Target, decision_frame, write_decisions
from hierisk.io.source import open_source
from hierisk.io.truth import holds_labels, read_label_sets

H = hr.Hierarchy.from_edges([("a", "b"), ("a", "01")])
EXPECTED = {"p": {"b", "01"}, "q": {"a"}}


def gaf(id, label, qualifier="enables"):
    return "\t".join(["DB", id, id, qualifier, label, "R", "IDA", "", "F", *"vwxyz", "DB"])


def read(path, h=H, **options):
    sets = read_label_sets(path, h, **options)
    rows = ({h.nodes[at] for at in np.flatnonzero(row)} for row in sets.labels.toarray())
    return dict(zip(sets.ids.values, rows, strict=True))


@pytest.mark.parametrize(
    "text",
    [
        "p\tb\nq\ta\np\t01\n",
        "p b\np 01\nq a\n",
        "EntryID\tterm\taspect\np\tb\tF\np\t01\tF\nq\ta\tP\n",
        "Label;ID\nb;p\n01;p\na;q\n",
        ",id,label\n0,p,b\n1,p,01\n2,q,a\n",
        "id,label,value\np,b,1\np,01,1\np,a,0\nq,a,1\n",
        "id,labels\np,b|01\nq,a\n",
        "p\tb; 01\nq\ta\n",
        'id,labels\np,"b,01"\nq,a\n',
        "id,labels\np,\"['b', '01']\"\nq,['a']\n",
        "p,b,01\nq,a,\n",
        "id,01,a,b\np,1,0,1\nq,0,1,0\n",
        ",a,b,01\np,False,True,True\nq,True,False,False\n",
        '{"id": "p", "labels": ["b", "01"]}\n{"id": "q", "labels": ["a"]}\n',
        "\n".join(
            ["!gaf-version: 2.2", *map(gaf, "ppq", ["b", "01", "a"]), gaf("q", "b", "NOT|enables")]
        ),
    ],
)
def test_every_form_gives_the_same_sets(tmp_path, text):
    (path := tmp_path / "truth").write_text(text)
    assert read(path) == EXPECTED


@pytest.mark.parametrize("text", ["1,1\n1,0\n2,2\n", "id,0,1,2\n1,1,1,0\n2,0,0,1\n"])
def test_numbers_can_be_both_ids_and_labels(tmp_path, text):
    (path := tmp_path / "truth").write_text(text)
    assert read(path, hr.Hierarchy.from_edges([], nodes=range(3))) == {"1": {0, 1}, "2": {2}}


@pytest.mark.parametrize("format", ["auto", "long"])
@pytest.mark.parametrize("ending", ["csv", "tsv.gz", "jsonl", "parquet"])
def test_decisions_are_read_back_unchanged(tmp_path, ending, format):
    h = hr.Hierarchy.from_edges([], nodes=["=x", "'=x", "a|b", "a", "b", "c\\", 'd, "e"', "NA"])
    expected = {"none": set(), "=1": {"=x", "a|b"}, "01": {"'=x"}, "r": {"a", "b"}, "s": {"a|b"}}
    expected["t"] = {"c\\", 'd, "e"', "NA"}
    decision = hr.decode(h.encode(expected.values()).astype(float), h)
    path = tmp_path / f"out.{ending}"
    frame = decision_frame(pl.Series(list(expected)), decision)
    write_decisions([frame], Target.choose(path, format))
    assert read(path, h) == expected
    with open_source(path) as source:
        assert holds_labels(source, h, TableOptions())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("p,a\nq,bb\n", "line 2: unknown label 'bb'.*unknown='drop'"),
        ("id,label\n", "no rows"),
        ("id,label\np,a\n,b\n", "line 3: the id is empty"),
        ("id,a,b\np,1,0.5\n", "line 2: .* 0 or 1, not '0.5'"),
        ("id,label,score\np,a,0.5\n", "line 2: .* 0 or 1"),
        ("id,a,b\np,1,0\np,0,1\n", "line 3: the id 'p' is repeated"),
        ("id,a,b,c\np,1,0,1\n", "unknown label 'c'"),
        ('{"id": "p", "labels": ["a"]}\n{"id": "q", "lab', "truncated"),
        ("id,size,labels\np,1,a\np,2,a|b\n", "choose one with size"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    (path := tmp_path / "truth").write_text(text)
    with pytest.raises(hr.HieriskError, match=message):
        read(path)


def test_dropped_labels_are_counted_and_their_ids_stay(tmp_path, notes):
    (path := tmp_path / "truth").write_text("p,a\nq,zz\np,a\n")
    assert read(path, unknown="drop") == {"p": {"a"}, "q": set()}
    assert "dropped 1" in notes[0]
    assert "merged 1" in notes[1]


@pytest.mark.parametrize("id", ["p", "score", "class"])
def test_a_first_id_that_looks_like_a_heading_is_data(tmp_path, id):
    (tmp_path / "truth").write_text(f"{id}\ta\nq\tb\n")
    found = read_label_sets(tmp_path / "truth", hr.Hierarchy.from_edges([("a", "b")]))
    assert found.ids.values.to_list() == [id, "q"]
    assert found.labels.toarray().tolist()[0] == [True, False]
