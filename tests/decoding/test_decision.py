import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import hierisk as hr

AUDIO = hr.Hierarchy.from_edges([("audio", "headphones"), ("audio", "speakers")])
SCORES = [[0.1, 0.2, 0.6], [0.4, 0.9, 0.1]]
WIDE = {"audio": [False, True], "headphones": [False, True], "speakers": [False, False]}


@pytest.mark.parametrize("container", [list, sparse.csr_array])
def test_unnamed_rows_are_numbered(container):
    decision = hr.decode(container(SCORES), AUDIO)
    assert decision.to_sets() == [set(), {"audio", "headphones"}]
    assert decision.to_frame().to_dict(as_series=False) == WIDE
    assert decision.to_frame(long=True).rows() == [(1, "audio"), (1, "headphones")]


def test_pandas_comes_back_with_its_index():
    decision = hr.decode(pd.DataFrame(SCORES, index=["01", "NA"], columns=AUDIO.nodes), AUDIO)
    pd.testing.assert_frame_equal(decision.to_frame(), pd.DataFrame(WIDE, index=["01", "NA"]))
    long = decision.to_frame(long=True).to_dict("list")
    assert long == {"id": ["NA", "NA"], "label": ["audio", "headphones"]}


def test_polars_comes_back_with_its_ids():
    scores = pl.DataFrame(SCORES, schema=AUDIO.nodes, orient="row")
    decision = hr.decode(scores.insert_column(0, pl.Series("id", ["01", "NA"])), AUDIO)
    assert decision.to_frame().to_dict(as_series=False) == {"id": ["01", "NA"], **WIDE}
    assert decision.to_frame(long=True).rows() == [("NA", "audio"), ("NA", "headphones")]


def test_the_method_names_the_solver():
    dag = hr.Hierarchy.from_edges([("a", "c"), ("b", "c")])
    assert "dynamic program" in hr.decode(SCORES, AUDIO).method
    assert "minimum cut" in hr.decode(SCORES, dag).method
