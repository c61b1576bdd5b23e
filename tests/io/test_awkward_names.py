"""Classes and ids that are spelt like marks or like the names of a header lose no row."""

import numpy as np
import pandas as pd
import pytest

import hierisk as hr

pytestmark = pytest.mark.filterwarnings("ignore::hierisk.HieriskWarning")


def flat(*nodes):
    return hr.Hierarchy.from_edges([], nodes=nodes)


@pytest.fixture
def truth(saved):
    def read(text, *nodes, **options):
        ids, y = hr.read_labels(saved(text), flat(*nodes), **options)
        rows = zip(ids, y.toarray(), strict=True)
        return {id: "+".join(np.array(nodes)[row]) for id, row in rows}

    return read


@pytest.mark.parametrize("row", ["0,1", "0.0,1.0"])
def test_a_sure_row_of_a_binary_classifier_is_no_repeated_header(saved, row):
    _, scores = hr.read_scores(saved(f"0,1\n0.2,0.8\n{row}\n1,0\n"), flat("0", "1"))
    assert scores.tolist() == [[0.2, 0.8], [0, 1], [1, 0]]


def test_joined_frames_with_an_index_do_repeat_their_header(saved):
    ids, scores = hr.read_scores(saved(",0,1\na,0.2,0.8\n,0,1\nb,0,1\n"), flat("0", "1"))
    assert (ids, scores.tolist()) == (["a", "b"], [[0.2, 0.8], [0, 1]])


def test_a_lone_header_is_repeated_only_in_its_own_spelling(truth):
    text = "class\nModule\nClass\nclass\nModule\n"
    assert truth(text, "Module", "Class") == {"1": "Module", "2": "Class", "3": "Module"}


@pytest.mark.parametrize(
    ("text", "nodes", "headed", "bare"),
    [
        ("0,1\n0,1\n1,0\n", "01", {"1": "1", "2": "0"}, {"0": "1", "1": "0"}),
        ("0\n1\n0\n", "01", {"1": "1", "2": "0"}, {"1": "0", "2": "1", "3": "0"}),
        (
            "yes\nno\n1\n",
            ("yes", "no", "1"),
            {"1": "", "2": "yes"},
            {"1": "yes", "2": "no", "3": "1"},
        ),
    ],
)
def test_a_first_row_that_fits_both_readings_is_refused(truth, text, nodes, headed, bare):
    with pytest.raises(hr.HieriskError, match=r"header=True, and otherwise header=False"):
        truth(text, *nodes)
    assert truth(text, *nodes, header=True) == headed
    assert truth(text, *nodes, header=False) == bare


def test_numbered_ids_with_numbered_classes_need_no_option(truth):
    assert truth("0,1\n1,0\n2,1\n", *"01") == {"0": "1", "1": "0", "2": "1"}


@pytest.mark.parametrize("index", [None, "id"])
@pytest.mark.parametrize("nodes", ["01", "012", ("cat", "dog")])
def test_a_series_with_no_name_holds_labels(truth, index, nodes):
    labels = {"a": nodes[-1], "b": nodes[0], "c": nodes[1]}
    assert truth(pd.Series(labels).rename_axis(index).to_csv(), *nodes) == labels


@pytest.mark.parametrize("header", ["id,label", "id,labels"])
@pytest.mark.parametrize("node", ["id", "label"])
def test_a_node_that_is_named_like_a_column_of_truth(truth, header, node):
    assert truth(f"{header}\na,en\nb,{node}\n", "en", node) == {"a": "en", "b": node}


@pytest.mark.parametrize("node", ["id", "label", "score"])
def test_a_node_that_is_named_like_a_column_of_scores(saved, node):
    path = saved(f"id,label,score\na,en,0.25\na,{node},0.5\n")
    ids, scores = hr.read_scores(path, flat("en", node))
    assert (ids, scores.toarray().tolist()) == (["a"], [[0.25, 0.5]])


def test_nodes_named_like_labels_and_scores_head_a_wide_table(saved):
    _, scores = hr.read_scores(saved("id,class,score\na,0.25,0.5\n"), flat("class", "score"))
    assert scores.tolist() == [[0.25, 0.5]]


def test_rows_above_an_id_that_is_named_like_a_header_are_no_titles(truth):
    labels = {"lock": "0", "key": "1", "door": "1", "hinge": "0"}
    assert truth(pd.Series(labels).to_csv(header=False), *"01") == labels


def test_edges_above_one_that_is_named_like_a_header_are_no_titles(saved):
    edges = [("flow", "source"), ("source", "target"), ("source", "sink")]
    h = hr.read_hierarchy(saved("".join(f"{a},{b}\n" for a, b in edges)))
    assert sorted(h.edges) == sorted(edges)


def test_a_title_as_wide_as_the_table_is_still_skipped(truth, saved):
    assert truth("Run,3,May\nid,0,1\na,0,1\nb,1,0\n", *"01") == {"a": "1", "b": "0"}
    h = hr.read_hierarchy(saved("Pets,v2\nparent,child\npet,cat\nParent,child\npet,dog\n"))
    assert h.nodes == ("pet", "cat", "dog")


def test_a_bar_within_a_name_does_not_hide_the_separator(truth):
    assert truth("id,labels\na,x;y\nb,y;p|q\n", "x", "y", "p|q") == {"a": "x+y", "b": "y+p|q"}
