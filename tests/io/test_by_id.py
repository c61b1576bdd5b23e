import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import hierisk as hr

H = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
WIDE = "id,dog,cat,animal\np,0.1,0.7,0.9\nq,0.6,0,0.8\n"
LONG = "p,cat,0.7\nq,dog,0.6\np,animal,0.9\np,dog,0.1\nq,animal,0.8\n"
P, Q = [0.9, 0.7, 0.1], [0.8, 0.0, 0.6]


def rows(matrix):
    return (matrix.toarray() if sparse.issparse(matrix) else matrix).tolist()


def gaf_row(id, term, evidence, qualifier="enables"):
    return "\t".join(["DB", id, id, qualifier, term, "ref", evidence, "", "F", *"abcdef"]) + "\n"


@pytest.mark.parametrize(("text", "kind"), [(WIDE, np.ndarray), (LONG, sparse.csr_array)])
def test_a_clean_file_gives_node_order_and_no_warning(saved, text, kind):
    with warnings.catch_warnings(action="error"):
        ids, scores = hr.read_scores(saved(text), H)
    assert (ids, rows(scores), type(scores)) == (["p", "q"], [P, Q], kind)


@pytest.mark.parametrize("text", [WIDE, LONG])
def test_rows_follow_the_ids_asked_for(saved, text):
    path = saved(text)
    ids, scores = hr.read_scores(path, H, ids=np.array(["q", "p", "q"]))
    assert (ids, rows(scores)) == (["q", "p", "q"], [Q, P, Q])
    with pytest.raises(hr.HieriskError, match=r"lacks 1 id .*'r'.*missing_ids='empty'"):
        hr.read_scores(path, H, ids=["r", "q"], missing_ids="auto" if text == WIDE else "error")
    with pytest.warns(hr.HieriskWarning) as caught:
        _, scores = hr.read_scores(path, H, ids=["r", "q"], missing_ids="empty")
    assert rows(scores) == [[0, 0, 0], Q]
    assert [str(each.message)[-12:] for each in caught] == ["an empty row", "ked for: 'p'"]
    assert {each.filename for each in caught} == {__file__}
    with pytest.raises(hr.HieriskError, match=r"no id in common.*'P', 'Q'.*'p', 'q'"):
        hr.read_scores(path, H, ids=["P", "Q"], missing_ids="empty")
    with pytest.raises(hr.HieriskError, match="ids must list ids in order"):
        hr.read_scores(path, H, ids="pq")


def test_integer_ids_in_parquet_meet_their_text_in_the_truth(saved, tmp_path):
    frame = pl.DataFrame([[7, *P], [3, *Q]], schema=["id", *H], orient="row")
    frame.write_parquet(tmp_path / "scores")
    ids, scores = hr.read_scores(tmp_path / "scores", H)
    same, y = hr.read_labels(saved("id,label\n3,dog\n7,cat\n"), H, ids=ids)
    assert ids == same == [7, 3]
    assert rows(y) == rows(hr.decode(scores, H).labels) == [[1, 1, 0], [1, 0, 1]]


def test_options_convert_drop_and_fill_with_a_warning(saved):
    path = saved("key,cat,dog,dogs\n1,70,10,5\n")
    with pytest.raises(hr.HieriskError, match="did you mean 'dog'") as error:
        hr.read_scores(path, H, scale="percent", id_column="key")
    assert error.value.option.name == "unknown"
    with pytest.warns(hr.HieriskWarning) as caught:
        _, scores = hr.read_scores(
            path, H, scale="percent", id_column="key", unknown="drop", missing="descendants"
        )
    assert (rows(scores), len(caught)) == ([[0.7, 0.7, 0.1]], 2)


def test_the_classes_of_a_softmax_need_no_inner_node(saved):
    path = saved("id,dog,cat\np,0.25,0.75\n")
    _, scores = hr.read_scores(path, H, softmax=True)
    assert rows(hr.decode(hr.Softmax(scores, H.nodes), H).labels) == [[1, 1, 0]]
    with pytest.raises(hr.HieriskError, match=r"missing='descendants'.*softmax=True"):
        hr.read_scores(path, H, softmax=True, missing="descendants")


def test_an_encoding_can_be_named(saved):
    h = hr.Hierarchy.from_edges([("動物", "猫")])
    ids, scores = hr.read_scores(saved("甲,猫,0.5\n".encode("shift_jis")), h, encoding="shift_jis")
    assert (ids, rows(scores)) == (["甲"], [[0, 0.5]])
    ids, y = hr.read_labels(saved("甲,猫\n".encode("shift_jis")), h, encoding="shift_jis")
    assert (ids, rows(y)) == (["甲"], [[1, 1]])


def test_only_invalid_rows_gain_ancestors(saved):
    h = hr.Hierarchy.from_edges([("a", "c"), ("b", "c")], nodes="abc", rule="or")
    path = saved("id,labels\np,a|c\nq,c\nr,\n")
    assert rows(hr.read_labels(path, h)[1]) == [[1, 0, 1], [1, 1, 1], [0, 0, 0]]
    assert rows(hr.read_labels(path, h, ancestors=False)[1])[1] == [0, 0, 1]


@pytest.mark.parametrize("evidence", ["exp", "EXP, IDA", ["EXP"]])
def test_gaf_rows_are_chosen_by_evidence(saved, evidence):
    lines = [("p", "cat", "EXP"), ("p", "dog", "IEA"), ("p", "dog", "EXP", "NOT|enables")]
    path = saved("!gaf-version: 2.2\n" + "".join(gaf_row(*line) for line in lines))
    with pytest.warns(hr.HieriskWarning, match="left out 1 row"):
        ids, y = hr.read_labels(path, H, evidence=evidence)
    assert (ids, rows(y)) == (["p"], [[1, 1, 0]])


@pytest.mark.filterwarnings("ignore::hierisk.HieriskWarning")
def test_truth_for_another_hierarchy_is_refused_even_when_dropping(saved):
    with pytest.raises(hr.HieriskError, match="no label is a node"):
        hr.read_labels(saved("id,label\np,oak\n"), H, unknown="drop")


SPELT = hr.Hierarchy(["Café", 7, "pH", "Ph"], np.empty((0, 2), int), aliases={"old": "Café"})


@pytest.mark.filterwarnings("ignore::hierisk.HieriskWarning")
@pytest.mark.parametrize(
    ("label", "column"),
    [
        *[(label, 0) for label in ("Café", "old", "OLD", " Café ", "Cafe\u0301", "café\u00a0")],
        *[("7", 1), ("pH", 2), ("Ph ", 3), ("ph", None), ("07", None), ("Cafe", None)],
    ],
)
def test_every_way_in_matches_a_label_alike(saved, label, column):
    others = [str(node) for at, node in enumerate(SPELT) if at != (column or 0)]
    header, marks = ",".join(f'"{name}"' for name in [label, *others]), [1, 0, 0, 0]
    gaf = "!gaf-version: 2.2\n" + gaf_row("p", label, "EXP")
    for read in (
        lambda: SPELT.encode([[label]]),
        lambda: hr.decode(pd.DataFrame([marks], columns=[label, *others]), SPELT).labels,
        lambda: hr.read_scores(saved(f"id,{header}\np,1,0,0,0\n"), SPELT)[1],
        lambda: hr.read_scores(saved(f'id,label,score\np,"{label}",1\n'), SPELT)[1],
        lambda: hr.read_labels(saved(f'id,label\np,"{label}"\n'), SPELT)[1],
        lambda: hr.read_labels(saved(gaf), SPELT)[1],
    ):
        if column is None:
            with pytest.raises(hr.HieriskError, match=f"'{label}'"):
                read()
        else:
            assert np.flatnonzero(rows(read())).tolist() == [column]


def test_a_heading_is_not_a_node_in_another_case(saved):
    h = hr.Hierarchy.from_edges([("Gene", "Label"), ("Gene", "Score")])
    ids, scores = hr.read_scores(saved("gene,label,score\np,Gene,0.5\n"), h)
    assert (ids, rows(scores)) == (["p"], [[0.5, 0, 0]])
