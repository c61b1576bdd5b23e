import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

import hierisk as hr
from hierisk.estimators.features import FeatureEncoder

TEXTS = ["the red red fox", "a slow green turtle", "the fox and the turtle"]
frames = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array, sparse.csc_matrix])
def test_missing_numbers_get_the_mean_and_a_flag(kind):
    X = kind(np.array([[0, 1], [np.nan, 2], [4, 0]]))
    features = FeatureEncoder.fit(X).transform(X)
    assert sparse.issparse(features) == sparse.issparse(X)
    assert sparse.csr_array(features).toarray().tolist() == [[0, 1, 0], [2, 2, 1], [4, 0, 0]]
    assert np.isnan(X[1, 0])


@frames
def test_frames_are_read_by_name_and_new_categories_are_zeros(frame):
    encoder = FeatureEncoder.fit(frame({"size": [1.0, 3.0, 5.0], "code": ["01", "NA", None]}))
    later = frame({"code": ["NA", "new", None], "size": [None, 2.0, 2.0]})
    assert encoder.transform(later).tolist() == [[3, 0, 0, 1], [2, 0, 0, 0], [2, 1, 0, 0]]
    with pytest.raises(hr.HieriskError, match="lacks the column 'size'"):
        encoder.transform(frame({"code": ["NA"]}))
    with pytest.raises(hr.HieriskError, match="'big' in row 0, column 'size'"):
        encoder.transform(frame({"code": ["NA"], "size": ["big"]}))


def test_a_number_is_one_category_whatever_its_type():
    encoder = FeatureEncoder.fit(np.array([[7], [8]]), categorical=[0])
    assert encoder.transform(np.array([[8.0], [np.nan]])).tolist() == [[0, 1], [0, 0]]


@frames
def test_dates_are_days(frame):
    X = frame({"when": np.array(["1970-01-03", "NaT", "1970-01-05"], "datetime64[ms]")})
    assert FeatureEncoder.fit(X).transform(X).tolist() == [[2, 0], [3, 1], [4, 0]]


def test_mixed_lists_keep_their_numbers():
    X = [[1.5, "x"], [None, "y"]]
    assert FeatureEncoder.fit(X).transform(X).tolist() == [[1.5, 0, 1, 0], [1.5, 1, 0, 1]]


def test_only_the_commonest_categories_get_columns():
    X = pd.DataFrame({"id": [f"id{number}" for number in range(2000)] + ["zz"] * 5})
    features = FeatureEncoder.fit(X).transform(X)
    assert features.shape[1] == 256
    assert features[-1, -1] == 1


@frames
@pytest.mark.parametrize("text", [None, "body", [0]])
def test_text_is_sublinear_tf_idf_of_words_and_pairs(frame, text):
    reference = TfidfVectorizer(sublinear_tf=True, ngram_range=(1, 2), token_pattern=r"\w+")
    X = frame({"body": TEXTS})
    features = FeatureEncoder.fit(X, text=text).transform(X)
    np.testing.assert_allclose(
        features.toarray(), reference.fit_transform(TEXTS).toarray(), rtol=1e-5
    )


def test_a_list_of_texts_is_one_column():
    assert FeatureEncoder.fit(TEXTS).words
    assert not FeatureEncoder.fit(TEXTS, text=()).words


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (np.array([[1, np.inf]]), {}, "inf in row 0, column 1"),
        (np.arange(3), {}, "Reshape"),
        (pd.DataFrame({"body": TEXTS}), {"text": "bod"}, "did you mean 'body'"),
        (pd.DataFrame({"body": TEXTS}), {"text": "body", "categorical": 0}, "in both"),
        (pd.DataFrame({"body": ["", "?"]}), {"text": "body"}, "no words"),
    ],
)
def test_errors_name_the_place(X, options, message):
    with pytest.raises(hr.HieriskError, match=message):
        FeatureEncoder.fit(X, **options).transform(X)
