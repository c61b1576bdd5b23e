"""Every container of scores gives one answer, and every bad one a message with the place."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import hierisk as hr
from hierisk import losses
from tests import cases

NAMES = ["top", "left", "right", "bottom"]
DIAMOND = hr.Hierarchy.from_edges([(NAMES[a], NAMES[b]) for a, b in cases.edges(cases.DIAMOND)])
LOSS = losses.Hamming(miss=2, costs="split")


@pytest.fixture
def scores():
    """Sixteenths, which every float type holds exactly; about a third are zero."""
    return np.random.default_rng(0).integers(-7, 17, (40, 4)).clip(0) / 16


def assert_decodes_like(given, scores):
    decision, expected = (hr.decode(each, DIAMOND, loss=LOSS) for each in (given, scores))
    assert sparse.issparse(decision.labels) == sparse.issparse(given)
    assert decision.labels.dtype == bool
    assert decision.to_sets() == expected.to_sets()
    assert decision.risk == pytest.approx(expected.risk)
    assert hr.risk(decision.labels, given, DIAMOND, loss=LOSS) == pytest.approx(expected.risk)


def read_only(scores):
    return np.broadcast_to(scores, scores.shape)


def strided(scores):
    return scores.repeat(2, axis=1)[:, ::2]


def frame(library, scores, names=NAMES):
    """Columns in reverse order, so that only their names can place them."""
    return library.DataFrame(dict(zip(names[::-1], scores.T[::-1], strict=True)))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", ">f8"])
@pytest.mark.parametrize("layout", [np.array, np.asfortranarray, read_only, strided])
def test_arrays(scores, layout, dtype):
    given = layout(scores.astype(dtype))
    assert_decodes_like(given, scores)
    assert np.array_equal(given, scores)


@pytest.mark.parametrize("dtype", [bool, int])
def test_hard_predictions_are_scores(scores, dtype):
    assert_decodes_like(scores.round().astype(dtype), scores.round())


@pytest.mark.parametrize("kind", [sparse.coo_array, sparse.coo_matrix])
@pytest.mark.parametrize("layout", ["bsr", "coo", "csc", "csr", "dia", "dok", "lil"])
def test_sparse_formats(scores, layout, kind):
    assert_decodes_like(kind(scores.astype(np.float32)).asformat(layout), scores)


def test_duplicate_and_unsorted_entries_are_summed_in_a_copy(scores):
    columns = np.tile([3, 1, 0, 2], 2)
    parts = (scores[:, columns].ravel() / 2, np.tile(columns, 40), np.arange(41) * 8)
    given = sparse.csr_array(parts, shape=scores.shape, copy=True)
    assert_decodes_like(given, scores)
    assert all(map(np.array_equal, (given.data, given.indices, given.indptr), parts))


def test_sparse_scores_are_never_made_dense():
    rows = count = 30_000
    h = cases.hierarchy([[], *([0] for _ in range(count - 1))])
    leaves = np.arange(rows).clip(1)
    given = sparse.csr_array((np.ones(rows), (np.arange(rows), leaves)), shape=(rows, count))
    hr.decode(given[:1], h, loss=losses.Hamming(miss=2))  # Compiling has its own peak of memory.
    tracemalloc.start()
    try:
        decision = hr.decode(given, h, loss=losses.Hamming(miss=2))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert decision.to_sets() == [{0, leaf} for leaf in leaves]
    assert peak < rows * count / 10


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_are_matched_by_name(scores, library):
    given = frame(library, scores)
    assert_decodes_like(given, scores)
    assert given.equals(frame(library, scores))


@pytest.mark.parametrize("library", [pd, pl])
def test_a_frame_names_flat_labels(library):
    decision = hr.decode(library.DataFrame({"A": [0.7], "B": [0.55], "C": [0.2]}))
    assert decision.to_sets() == [{"A", "B"}]


@pytest.mark.parametrize("library", [pd, pl])
def test_an_unknown_column_is_named(scores, library):
    with pytest.raises(hr.HieriskError, match="'botom'"):
        hr.decode(frame(library, scores, [*NAMES[:3], "botom"]), DIAMOND)


def test_a_missing_column_is_named(scores):
    with pytest.raises(hr.HieriskError, match=f"no column for node {DIAMOND.leaves[0]!r}"):
        hr.decode(frame(pl, scores).drop(DIAMOND.leaves[0]), DIAMOND)


@pytest.mark.parametrize("value", [np.nan, np.inf, -0.25, 1.5])
@pytest.mark.parametrize(
    "container",
    [np.array, np.float32, sparse.csr_array, lambda s: frame(pd, s), lambda s: frame(pl, s)],
    ids=["float64", "float32", "sparse", "pandas", "polars"],
)
def test_a_bad_score_is_named_with_its_row_and_column(scores, container, value):
    scores[17, 2] = value
    nothing = np.zeros(scores.shape, dtype=bool)
    for call in (hr.decode, lambda *arguments: hr.risk(nothing, *arguments)):
        with pytest.raises(hr.HieriskError, match=r"row 17\b.*'right'") as error:
            call(container(scores), DIAMOND)
        assert str(value) in str(error.value).lower()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.zeros((2, 3)), r"3.*4|4.*3"),
        (sparse.csr_array((2, 5)), r"5.*4|4.*5"),
        (np.zeros((2, 4, 2)), r"\(2, 4, 2\)"),
        ([["high", "low", "low", "low"]], "number"),
        ([[0.1, 0.2, 0.3, 0.4], [0.1]], "scores"),
    ],
)
def test_a_wrong_shape_or_type_is_explained(given, message):
    with pytest.raises(hr.HieriskError, match=message):
        hr.decode(given, DIAMOND)


@pytest.mark.parametrize("option", [{"n_jobs": 0}, {"loss": "hamming"}])
def test_a_bad_option_is_named(scores, option):
    with pytest.raises(hr.HieriskError, match=next(iter(option))):
        hr.decode(scores, DIAMOND, **option)


def test_risk_needs_a_row_of_labels_for_each_row_of_scores(scores):
    with pytest.raises(hr.HieriskError, match=r"39.*40|40.*39"):
        hr.risk(np.zeros((39, 4), dtype=bool), scores, DIAMOND)


@pytest.mark.parametrize("dtype", ["float16", ">f4", ">f8"])
def test_half_precision_and_foreign_byte_order(dtype):
    h, scores = cases.hierarchy(cases.DIAMOND), np.array([[0.75, 0.25, 0.5, 0.875]])
    expected = hr.decode(scores, h, hr.losses.FBeta())
    assert hr.decode(scores.astype(dtype), h, hr.losses.FBeta()).risk == pytest.approx(
        expected.risk
    )


PETS = hr.Hierarchy.from_edges([("pet", "cat"), ("pet", "dog")])


def as_pipeline_output(rows):
    return [[{"label": label, "score": score} for label, score in row.items()] for row in rows]


def test_the_output_of_a_pipeline_is_decoded_by_name():
    rows = [{}, {"cat": 0.8, "pet": 0.9}, {"dog": 0.7, "pet": 0.8, "cat": 0.1}]
    output = as_pipeline_output(rows)
    assert hr.decode(output, PETS).to_sets() == [set(), {"pet", "cat"}, {"pet", "dog"}]
    assert hr.decode(output).to_sets() == [set(), {"pet", "cat"}, {"pet", "dog"}]
    classes = hr.Softmax(as_pipeline_output([{"dog": 0.7, "cat": 0.3}, {"cat": 1.0}]))
    assert hr.decode(classes, PETS).to_sets() == [{"pet", "dog"}, {"pet", "cat"}]


def test_a_decoder_is_fitted_on_the_output_of_a_pipeline():
    rows = [{"cat": 0.3, "pet": 0.4}, {"pet": 0.4, "dog": 0.3}] * 100
    decoder = hr.Decoder(PETS).fit(as_pipeline_output(rows), [{"cat"}, {"dog"}] * 100)
    assert decoder.decode(as_pipeline_output(rows[1:2])).to_sets() == [{"pet", "dog"}]


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ([{"label": "cat", "score": 0.8}], "row 0 must be a list of dicts"),
        ([[{"label": "cat", "score": 0.8}], [{"label": "cat"}]], "row 1 must be a list of dicts"),
        ([[{"label": "cot", "score": 0.8}]], "unknown label 'cot'"),
    ],
)
def test_wrong_output_of_a_pipeline(output, message):
    with pytest.raises(hr.HieriskError, match=message):
        hr.decode(output, PETS)


@pytest.mark.parametrize("dtype", ["double[pyarrow]", "float[pyarrow]", "Float64"])
def test_frames_of_extension_types(dtype):
    frame = pd.DataFrame({"dog": [0.25, 0.75], "pet": [1, 1], "cat": [0.75, 0]}).astype(dtype)
    assert hr.decode(frame, PETS).to_sets() == [{"pet", "cat"}, {"pet", "dog"}]
    frame.loc[1, "cat"] = None
    with pytest.raises(hr.HieriskError, match=r"row 1.*'cat'"):
        hr.decode(frame, PETS)
