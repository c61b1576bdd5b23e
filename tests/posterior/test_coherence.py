import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import optimize, sparse

import hierisk as hr
from tests import cases, oracle

METHODS = ["isotonic", "max", "min"]


def coherence_rows(parents, rule):
    """Scores are coherent when none of these rows has a positive product with them."""
    unit = np.eye(len(parents))
    if rule == "and":
        return np.array([unit[child] - unit[parent] for parent, child in cases.edges(parents)])
    return np.array([unit[n] - unit[above].sum(axis=0) for n, above in enumerate(parents) if above])


def projection(scores, rows):
    """The nearest coherent point of the unit cube, by non-negative least squares on the dual."""
    rows = np.vstack([rows, np.eye(len(scores)), -np.eye(len(scores))])
    limits = np.zeros(len(rows))
    limits[-2 * len(scores) : -len(scores)] = 1
    system = np.vstack([-rows.T, rows @ scores - limits])
    target = np.eye(len(system))[-1]
    residual = system @ optimize.lsq_linear(system, target, (0, np.inf), "bvls", 1e-14).x - target
    return scores - residual[:-1] / residual[-1]


def random_scores(rng, count):
    """Plain rows, rows with many zeros, and rows with ties."""
    mostly_zero = rng.random((3, count)) * (rng.random((3, count)) < 0.3)
    return np.vstack([rng.random((3, count)), mostly_zero, rng.integers(0, 3, (3, count)) / 2])


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kind", ["tree", "forest", "and-dag", "or-dag"])
def test_isotonic_is_the_least_squares_projection(kind, container):
    rng = cases.seeded("isotonic", kind)
    for count in (4, 6, 8, 12, 20, 40):
        parents, rule = cases.graph_of_kind(rng, kind, count)
        scores, rows = random_scores(rng, count), coherence_rows(parents, rule)
        fitted = hr.make_coherent(container(scores), cases.hierarchy(parents, rule))
        assert sparse.issparse(fitted) == (container is sparse.csr_array)
        expected = np.array([projection(row, rows) for row in scores])
        assert sparse.csr_array(fitted).toarray() == pytest.approx(expected, abs=1e-7)
        assert np.abs(expected - scores).max() > 0.05


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kind", ["tree", "forest", "and-dag"])
def test_max_looks_down_and_min_looks_up(kind, container):
    rng = cases.seeded("extremes", kind)
    parents, _ = cases.graph_of_kind(rng, kind, 15)
    scores, h = random_scores(rng, 15), cases.hierarchy(parents)
    above = cases.as_matrix([oracle.with_ancestors(parents, [node]) for node in range(15)], 15)
    for method, extreme, groups in (("max", np.max, above.T), ("min", np.min, above)):
        expected = np.column_stack([extreme(scores[:, group], axis=1) for group in groups])
        fitted = hr.make_coherent(container(scores), h, method)
        assert np.array_equal(sparse.csr_array(fitted).toarray(), expected)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", ["tree", "and-dag", "or-dag"])
def test_the_result_is_coherent_and_a_second_repair_changes_nothing(kind, method):
    rng = cases.seeded("coherent", kind, method)
    parents, rule = cases.graph_of_kind(rng, kind, 60)
    scores, h = random_scores(rng, 60), cases.hierarchy(parents, rule)
    scores.flags.writeable = False
    fitted = hr.make_coherent(scores, h, method)
    assert (fitted @ coherence_rows(parents, rule).T).max() <= (1e-12 if rule == "or" else 0)
    assert hr.make_coherent(fitted, h, method) == pytest.approx(fitted, abs=1e-12)
    assert (fitted > scores + 1e-12).any() == (method != "min")
    assert (fitted < scores - 1e-12).any() == (method != "max")


@pytest.mark.parametrize("method", METHODS)
def test_a_child_may_exceed_each_parent_on_an_or_dag(method):
    scores = [[1, 0.45, 0.35, 0.75]]
    assert hr.make_coherent(scores, cases.hierarchy(cases.DIAMOND, "or"), method).tolist() == scores


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_deep_reversed_chain_pools_into_its_mean(container):
    count = 100_000
    h = cases.hierarchy([[], *([node] for node in range(count - 1))])
    fitted = hr.make_coherent(container(np.linspace(0, 1, count)[None]), h)
    assert np.allclose(sparse.csr_array(fitted).toarray(), 0.5)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_frame_is_matched_by_name_and_comes_back_as_a_frame(frame):
    h = hr.Hierarchy.from_edges([("animal", "cat")])
    fitted = hr.make_coherent(frame({"cat": [0.75], "animal": [0.25]}), h, "min")
    assert isinstance(fitted, frame)
    assert list(fitted.columns) == ["animal", "cat"]
    assert fitted.to_numpy().tolist() == [[0.25, 0.25]]


@pytest.mark.parametrize("method", METHODS)
def test_decoding_repairs_first_and_says_so(method):
    rng = cases.seeded("repair", method)
    h = cases.hierarchy(*cases.graph_of_kind(rng, "tree", 12))
    scores, loss = rng.random((20, 12)), hr.losses.HLoss()
    repaired = hr.decode(scores, h, loss, repair=method)
    coherent = hr.decode(hr.make_coherent(scores, h, method), h, loss)
    assert np.array_equal(repaired.labels, coherent.labels)
    assert repaired.risk == pytest.approx(coherent.risk)
    assert f"repaired ({method})" in repaired.method
    assert "repaired" not in coherent.method
    assert "repaired" not in hr.decode(scores, h, repair=method).method


@pytest.mark.parametrize("n_jobs", [0, 1.5])
def test_a_bad_number_of_threads_is_refused_even_for_one_row(n_jobs):
    h = hr.Hierarchy.from_edges([("animal", "cat")])
    with pytest.raises(hr.HieriskError, match="n_jobs must be None or a whole number"):
        hr.make_coherent([[0.5, 0.25]], h, n_jobs=n_jobs)
