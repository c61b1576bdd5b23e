import inspect
import pickle

import numpy as np
import pandas as pd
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


@pytest.mark.parametrize("name", inspect.signature(hr.Decoder).parameters)
def test_a_setting_cannot_be_assigned(name):
    decoder = hr.Decoder(PETS)
    with pytest.raises(AttributeError, match=rf"use decoder.replace\({name}=") as raised:
        setattr(decoder, name, getattr(decoder, name))
    assert isinstance(raised.value, hr.HieriskError)


def held_out(seed):
    rng = np.random.default_rng(seed)
    scores = rng.random((400, 3)).cumprod(axis=1)
    return scores, hr.make_coherent(rng.random((400, 3)) < scores ** (1 + seed), PETS, "min") > 0


@pytest.mark.parametrize("guarantee", [None, hr.guarantees.Recall(0.8)], ids=repr)
def test_nothing_derived_is_stored_or_outlives_a_second_fit(guarantee):
    decoder = hr.Decoder(PETS, guarantee=guarantee).fit(*held_out(0))
    first = decoder.decode(SCORES).risk
    assert b"hierisk.solvers" not in pickle.dumps(decoder)
    assert b"hierisk.decoding.policies" not in pickle.dumps(decoder)
    fresh = hr.Decoder(PETS, guarantee=guarantee).fit(*held_out(1)).decode(SCORES).risk
    assert decoder.fit(*held_out(1)).decode(SCORES).risk.tolist() == fresh.tolist()
    assert fresh.tolist() != first.tolist()


def test_what_does_not_depend_on_the_rows_is_worked_out_once(monkeypatch):
    scores, truth = held_out(0)
    frame = pl.DataFrame(scores, PETS.nodes, orient="row").select(*PETS.nodes[::-1])
    decoder = hr.Decoder(PETS, guarantee=hr.guarantees.Recall(0.8)).fit(frame, truth)
    expected = decoder.decode(frame).labels
    for name in (
        "decoding.prepared.feasible_set",
        "decoding.certified.Family",
        "spaces.columns._match",
        "losses.hamming.Hamming._scale",
        "guarantees.kinds.Guarantee.weights",
    ):
        monkeypatch.delattr(f"hierisk.{name}")
    assert np.array_equal(decoder.decode(frame[:5]).labels, expected[:5])


def test_a_decoder_without_a_hierarchy_follows_the_columns_of_each_call():
    decoder = hr.Decoder(constraints=Size(max=1))
    for names in ([1, 2], [1.0, 2.0], ["b", "a"], ["a", "b", "c"]):
        frame = pd.DataFrame([[0.9] + [0.6] * (len(names) - 1)], columns=names)
        ((label,),) = decoder.decode(frame).to_sets()
        assert (label, type(label)) == (names[0], type(names[0]))
