import pickle

import numpy as np
import pytest
from scipy import sparse

import hierisk as hr
from tests import cases, oracle

EDGES = [("animal", "pet"), ("animal", "feline"), ("pet", "cat"), ("feline", "cat")]


def test_structure_of_a_dag():
    h = hr.Hierarchy.from_edges(EDGES)
    assert list(h.nodes) == ["animal", "pet", "feline", "cat"]
    assert set(h.edges) == set(EDGES)
    assert (h.rule, h.is_tree, h.depth) == ("and", False, 3)
    assert (list(h.roots), list(h.leaves)) == (["animal"], ["cat"])
    assert set(h.parents("cat")) == set(h.children("animal")) == {"pet", "feline"}
    assert h.index("feline") == 2


def test_nodes_set_the_column_order_and_may_be_isolated():
    nodes = ["cat", "stone", "feline", "pet", "animal"]
    h = hr.Hierarchy.from_edges(EDGES, nodes=nodes)
    assert list(h.nodes) == nodes
    assert set(h.roots) == {"stone", "animal"}
    assert h.encode([["pet"], ["stone"]]).tolist() == [[0, 0, 0, 1, 1], [0, 1, 0, 0, 0]]


@pytest.mark.parametrize("sep", ["/", " > "])
def test_paths_name_nodes_in_full_and_imply_their_prefixes(sep):
    cat, dog = f"cat{sep}other", f"dog{sep}other"
    h = hr.Hierarchy.from_paths([cat, dog], sep=sep)
    assert set(h.edges) == {("cat", cat), ("dog", dog)}
    assert h.is_tree


def test_labels_keep_their_type_and_spelling():
    h = hr.Hierarchy.from_edges([(7, "7"), ("7", "01"), ("01", "NA")])
    assert list(h.nodes) == [7, "7", "01", "NA"]


def test_a_repeated_edge_counts_once():
    h = hr.Hierarchy.from_edges([("a", "b"), ("a", "b")])
    assert list(h.edges) == [("a", "b")]
    assert h.is_tree


def test_survives_pickling():
    h = hr.Hierarchy.from_edges(EDGES, rule="or")
    copy = pickle.loads(pickle.dumps(h))
    assert (copy.nodes, copy.edges, copy.rule) == (h.nodes, h.edges, "or")


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("rule", ["and", "or"])
@pytest.mark.parametrize("shape", cases.SHAPES)
def test_validity_matches_the_oracle(shape, rule, container):
    rng = np.random.default_rng(0)
    labelings = oracle.subsets(6)
    labels = container(cases.as_matrix(labelings, 6))
    for _ in range(30):
        parents = cases.random_graph(rng, shape, 6)
        expected = [oracle.is_valid(parents, on, rule) for on in labelings]
        assert cases.hierarchy(parents, rule).is_valid(labels).tolist() == expected


@pytest.mark.parametrize("shape", cases.SHAPES)
def test_encode_closes_upward(shape):
    rng = np.random.default_rng(1)
    labelings = oracle.subsets(6)
    for _ in range(30):
        parents = cases.random_graph(rng, shape, 6)
        h = cases.hierarchy(parents)
        expected = cases.as_matrix([oracle.with_ancestors(parents, on) for on in labelings], 6)
        assert np.array_equal(h.encode(labelings), expected)
        assert np.array_equal(h.encode(labelings, sparse=True).toarray(), expected)


def test_a_cycle_is_named_without_its_bystanders():
    with pytest.raises(hr.HieriskError, match="cycle") as error:
        hr.Hierarchy.from_edges([("top", "x1"), ("x1", "x2"), ("x2", "x1"), ("x2", "below")])
    named = [node for node in ("top", "x1", "x2", "below") if node in str(error.value)]
    assert named == ["x1", "x2"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"pairs": [("loop", "loop")]}, "'loop'"),
        ({"pairs": [("a", "b", "c")]}, r"\('a', 'b', 'c'\)"),
        ({"pairs": [("a", "b")], "nodes": ["a"]}, "'b'"),
        ({"pairs": [("a", "b")], "nodes": ["a", "b", "a"]}, "'a'"),
        ({"pairs": [("a", "b")], "rule": "xor"}, "rule.*'xor'"),
    ],
)
def test_bad_edges_are_named(arguments, message):
    with pytest.raises(hr.HieriskError, match=message):
        hr.Hierarchy.from_edges(**arguments)


def test_an_unknown_label_is_named_with_its_row_and_a_near_match():
    with pytest.raises(hr.HieriskError, match=r"'felin'.*'feline'") as error:
        hr.Hierarchy.from_edges(EDGES).encode([["cat"], ["felin"]])
    assert "row 1" in str(error.value)


def test_labels_of_the_wrong_width_are_refused():
    with pytest.raises(hr.HieriskError, match=r"3.*4|4.*3"):
        hr.Hierarchy.from_edges(EDGES).is_valid(np.zeros((2, 3), dtype=bool))


def test_from_dict_takes_lists_sets_and_nested_mappings():
    h = hr.Hierarchy.from_dict(
        {"a": {"b": {3, 2}, "c": None}, "d": ["b", {"e": ("f",)}]}, rule="or"
    )
    assert (h.nodes, h.rule) == (("a", "b", 2, 3, "c", "d", "e", "f"), "or")
    assert (h.parents("b"), h.children("b"), h.parents("f")) == (("a", "d"), (2, 3), ("e",))
    assert len(h.edges) == 7


def test_from_dict_refuses_what_may_be_parents_and_what_holds_itself():
    with pytest.raises(hr.HieriskError, match="each child to its parent"):
        hr.Hierarchy.from_dict({"cat": "animal"})
    with pytest.raises(hr.HieriskError, match="needs a mapping"):
        hr.Hierarchy.from_dict([("a", "b")])
    endless = {}
    endless["a"] = {"b": endless}
    with pytest.raises(hr.HieriskError, match="cycle"):
        hr.Hierarchy.from_dict(endless)


def test_spaces_around_the_separator_are_no_part_of_a_step():
    h = hr.Hierarchy.from_paths(
        ["Home", "Home > Tools", "Home > Tools > Saws", "Home>Rugs"], sep=">"
    )
    assert h.nodes == ("Home", "Home > Tools", "Home > Tools > Saws", "Home > Rugs")
    assert (h.depth, h.roots, h.index("Home>Rugs")) == (3, ("Home",), 3)
