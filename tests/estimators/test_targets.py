import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal, assert_series_equal
from scipy import sparse

import hierisk as hr
from hierisk.constraints import EndAtLeaves, SinglePath, Size
from hierisk.inputs.targets import read_targets

TREE = hr.Hierarchy.from_edges([("a", "b"), ("a", "c"), ("d", "e")])
DIAMOND = [("a", "b"), ("a", "c"), ("b", "d"), ("c", "d")]
ROWS = np.array([[1, 1, 0, 0, 0], [1, 0, 1, 1, 1], [0, 0, 0, 0, 0]])
LEVELS = [["a", "b"], ["a", ""], ["d", "e"]]


def named(y, h=None):
    labels, h, _ = read_targets(y, h)
    return [{h.nodes[node] for node in np.flatnonzero(row)} for row in labels.toarray()]


@pytest.mark.parametrize("h", [None, TREE])
@pytest.mark.parametrize(
    "y",
    [
        ROWS,
        ROWS.astype(bool),
        ROWS.astype(np.float32),
        sparse.csr_array(ROWS),
        sparse.coo_matrix(ROWS.astype(bool)),
        pd.DataFrame(ROWS[:, ::-1], columns=list("edcba")),
        pl.DataFrame(ROWS.astype(bool), schema=list("abcde")),
        [{"a", "b"}, set(), {"d"}],
        [["a", "b"], [], ["d"]],
        [("a", "b"), ("d",)],
        pd.Series([{"a", "b"}, {"d"}], name="tags"),
        pl.Series("tags", [["a", "b"], ["d"]]),
        np.array(["b", "e", "a"]),
        np.array(["b", "e", "a"], dtype=object),
        pd.Series(["b", "e"], name="kind"),
        pd.Series(["b", "e"], dtype=pd.CategoricalDtype(["e", "c", "b"])),
        pl.Series("kind", ["b", "e"]),
        pl.Series("kind", ["b", "e"], pl.Enum(["e", "c", "b"])),
        pl.Series("kind", ["b", "e"], pl.Categorical),
        np.array(LEVELS),
        np.array([LEVELS[::2], [LEVELS[1], ["", ""]]]),
        pd.DataFrame(LEVELS, columns=["top", "sub"]),
        pd.DataFrame({"top": ["a", "d"], "sub": ["b", None]}),
        pl.DataFrame({"top": ["a", "d"], "sub": ["b", None]}),
    ],
)
def test_labels_come_back_as_they_came(y, h):
    labels, h, form = read_targets(y, h)
    back = form.restore(labels, h)
    assert h.is_valid(labels).all()
    assert type(back) is type(y)
    if isinstance(y, pd.DataFrame | pd.Series):
        assert back.equals(y)
    elif isinstance(y, pl.DataFrame | pl.Series):
        (assert_series_equal if isinstance(y, pl.Series) else assert_frame_equal)(back, y)
    elif isinstance(y, list):
        assert back == y
    else:
        assert back.dtype == y.dtype
        assert (back != y).sum() == 0


@pytest.mark.parametrize(
    "y", [np.array([7, 3], np.int16), np.array([[1, 2], [2, 2]]), [True, False]]
)
def test_numbers_stay_numbers(y):
    labels, h, form = read_targets(y, None)
    np.testing.assert_array_equal(form.restore(labels, h), y, strict=True)


def test_labels_are_closed_upward():
    assert named(["b", "d"], TREE) == [{"a", "b"}, {"d"}]
    assert named([[0, 1, 0, 0, 1]], TREE) == [{"a", "b", "d", "e"}]
    assert named([["b", "e"], ["c", "b"]], TREE) == [{"a", "b", "d", "e"}, {"a", "b", "c"}]


def test_a_valid_row_of_an_or_dag_is_left_alone():
    h = hr.Hierarchy.from_edges(DIAMOND, rule="or")
    assert named([[1, 1, 0, 1], [0, 0, 0, 1]], h) == [set("abd"), set("abcd")]


def test_one_name_under_two_parents_is_two_nodes():
    y = [["a", "other"], ["b", "other"], ["a/other", ""]]
    assert named(y) == [{"a", "a/other"}, {"b", "b/other"}, {"a\\/other"}]


def test_levels_find_nodes_named_by_their_path():
    h = hr.Hierarchy.from_paths(["1.1", "1.2", "2.1"], sep=".")
    assert named([["1", "1"], ["2", "1"]], h) == [{"1", "1.1"}, {"2", "2.1"}]
    form = read_targets([["1", "1"], ["2", "1"]], h)[2]
    assert form.restore(h.encode(["1.2"]), h).tolist() == [["1", "2"]]


def test_an_inner_node_is_an_answer_only_if_seen_or_allowed():
    leaves = read_targets(["b", "e"], TREE)[2]
    assert leaves.constraints == (SinglePath(), EndAtLeaves())
    assert leaves.constraints_with((SinglePath(),)) == (SinglePath(), Size(min=1))
    assert read_targets(["a", "e"], TREE)[2].constraints == (SinglePath(), Size(min=1))


def test_single_path_is_a_fact_about_the_rows():
    assert read_targets(ROWS[:1], TREE)[2].single_path
    assert not read_targets(ROWS[:2], TREE)[2].single_path


@pytest.mark.parametrize(
    ("y", "h", "message"),
    [
        (["b", "z"], TREE, "row 1 of y has the unknown label 'z'"),
        (["b", None], None, "no label in row 1"),
        (pd.Series([1.0, np.nan]), None, "no label in row 1"),
        ([1.0, 0.5], None, "continuous"),
        ([["a", "", "z"]], TREE, "row 0"),
        (np.array([["k", "", "g"]]), hr.Hierarchy.from_paths(["k/p/g", "k/q/g"]), "more than one"),
        (np.array([["a", "b"], ["d", "c"]]), TREE, "row 1 .* no 'c' under 'd'"),
        (2 * ROWS, TREE, "must be 0 or 1"),
        (ROWS[:, :3], TREE, "3 columns"),
        ([{"a"}, "b"], TREE, "row 1 of y"),
        ([], None, "must have a label"),
    ],
)
def test_errors_name_the_place(y, h, message):
    with pytest.raises(hr.HieriskError, match=message):
        read_targets(y, h)


@pytest.mark.parametrize(
    "h",
    [
        hr.Hierarchy.from_paths(["Pet/Cat", "Pet/7"]),
        hr.Hierarchy.from_edges([("Pet", "Cat"), ("Pet", 7)]),
    ],
)
def test_a_step_finds_its_node_as_any_label_does(h):
    labels = read_targets(np.array([["pet", "CAT "], ["Pet", "7"]]), h)[0]
    assert labels.toarray().tolist() == [[True, True, False], [True, False, True]]


def test_steps_that_differ_only_in_case_stay_apart():
    labels, h, _ = read_targets(np.array([["a", "A"], ["a", "a"], ["A", "a"]]), None)
    assert [h.resolver.named(np.flatnonzero(row))[-1] for row in labels.toarray()] == [
        "a/A",
        "a/a",
        "A/a",
    ]


RAGGED = [["toys"], ["women", "shoes"], ["men", "shoes", "boots"]] * 3
ONE_HOT = np.tile(9 * np.eye(3), (3, 1))


def test_rows_that_may_be_paths_need_the_option():
    for fit in (hr.ChainRuleClassifier.fit, hr.cross_val_marginals):
        with pytest.raises(hr.HieriskError, match=r"may be paths or sets.*set paths=True"):
            fit(hr.ChainRuleClassifier(), ONE_HOT, RAGGED)
    model = hr.ChainRuleClassifier(paths=True).fit(ONE_HOT, RAGGED)
    nodes = "men men/shoes men/shoes/boots toys women women/shoes"
    assert model.hierarchy_.nodes == tuple(nodes.split())
    assert model.predict(ONE_HOT) == RAGGED
    assert model.score(ONE_HOT, RAGGED) == 1
    series = pd.Series(list(map(tuple, RAGGED)), name="path")
    assert model.fit(ONE_HOT, series).predict(ONE_HOT).equals(series)
    with pytest.raises(hr.HieriskError, match=r"list of steps .* row 0 is 'a/b'"):
        model.fit(ONE_HOT, ["a/b"] * 9)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("rows", "paths"),
    [
        (RAGGED, False),
        ([["a", "b"], ["c", "d"], ["a", "d"]] * 3, False),
        (list(map(set, RAGGED)), None),
        ([["a"], ["a", "b"], ["b"]] * 3, None),
    ],
)
def test_rows_that_are_plainly_sets_need_none(rows, paths):
    model = hr.ChainRuleClassifier(paths=paths).fit(ONE_HOT, rows)
    assert model.hierarchy_.nodes == tuple(sorted(set().union(*rows)))
    assert model.score(ONE_HOT, rows) == 1


GAPS = [["k", "", "g"], ["k", "p", "s"], ["", "q", ""]]


def test_an_empty_level_is_passed_over_and_predicted_in_its_place(tmp_path):
    model = hr.HierarchicalClassifier(random_state=0).fit(ONE_HOT, GAPS * 3)
    assert set(model.hierarchy_.edges) == {("k", "k/g"), ("k", "k/p"), ("k/p", "k/p/s")}
    hr.save_model(model, tmp_path / "model")
    assert hr.load_model(tmp_path / "model").predict(ONE_HOT[:3]).tolist() == GAPS


@pytest.mark.parametrize(
    "h",
    [
        hr.Hierarchy.from_paths(["k/p/g", "k/p/s", "k/q"]),
        hr.Hierarchy.from_edges([("k", "p"), ("p", "g"), ("p", "s"), ("k", "q")]),
    ],
)
def test_a_hierarchy_fills_in_an_empty_level(h):
    labels, _, form = read_targets(GAPS, h)
    assert form.restore(labels, h).tolist() == [["k", "p", "g"], ["k", "p", "s"], ["k", "q", ""]]
