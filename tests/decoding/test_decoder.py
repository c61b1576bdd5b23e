import pickle

import numpy as np
import polars as pl
import pytest

import hierisk as hr
from hierisk.constraints import Forbid, Require, SinglePath, Size

PETS = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
SCORES = [[0.9, 0.8, 0.7], [0.2, 0.1, 0.0]]


def test_one_decoder_serves_every_call():
    decoder = pickle.loads(pickle.dumps(hr.Decoder(PETS, hr.losses.Hamming(miss=5), SinglePath())))
    decision = decoder.decode(SCORES)
    assert decision.to_sets() == [{"animal", "cat"}, {"animal"}]
    assert decoder.risk(decision.labels, SCORES) == pytest.approx([3.8, 1.3])
    assert decoder.explain(SCORES)["dog"].reason == "cut by a constraint"
    assert decoder.decode_by_size(SCORES, 2).risk.min(axis=1) == pytest.approx(decision.risk)


def test_replace_changes_a_copy():
    decoder = hr.Decoder(PETS, constraints=Size(max=1), n_jobs=1)
    assert decoder.replace(constraints=()).decode(SCORES).labels[0].all()
    assert decoder.decode(SCORES).labels[0].sum() == 1
    assert (
        repr(decoder.replace(h=None)) == "Decoder(constraints=(Size(min=None, max=1),), n_jobs=1)"
    )


@pytest.mark.parametrize(
    ("arguments", "option"),
    [
        ({"constraints": [Require("cat"), Forbid("animal")]}, "require"),
        ({"loss": "hamming"}, "loss"),
        ({"loss": hr.losses.TopK(4)}, "k"),
        ({"method": "greedy"}, "method"),
        ({"repair": None}, "repair"),
        ({"time_limit": -1}, "time_limit"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_arguments_are_checked_before_any_scores(arguments, option):
    with pytest.raises(hr.HieriskError) as raised:
        hr.Decoder(PETS, **arguments)
    assert raised.value.option.name == option


def test_an_error_keeps_its_place_through_chunks_and_pickling():
    scores = np.zeros((2**20, 3), np.float32)
    scores[-1, 1] = np.nan
    with pytest.raises(hr.HieriskError) as raised:
        hr.decode(scores, PETS)
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (copy.place.index, str(copy)) == (
        2**20 - 1,
        "the score in row 1048575, column 'cat' is NaN",
    )


def test_rank_refuses_constraints_that_it_would_ignore():
    with pytest.raises(hr.HieriskError, match="takes no constraints"):
        hr.Decoder(PETS, hr.losses.Ranking(), Size(max=1)).rank(SCORES)


def test_a_frame_may_name_nodes_in_another_case_and_round_past_one():
    scores = np.float32([[0.25, 1.0000001, 0.75]])
    decision = hr.decode(pl.DataFrame(scores, ["DOG", "Animal", "cat"], orient="row"), PETS)
    assert (decision.to_sets(), decision.risk.tolist()) == ([{"animal", "cat"}], [0.5])
