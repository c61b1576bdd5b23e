import datetime
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse, special

import hierisk as hr
from hierisk import guarantees, losses

H = hr.Hierarchy.from_paths(["pet/cat", "pet/dog", "car/van", "car/bus"])
CLASSES = ["car/bus", "pet/cat", "car/van", "pet/dog"]


def held_out(rows=400, seed=0):
    rng = np.random.default_rng(seed)
    logits = 2 * rng.normal(size=(rows, len(CLASSES)))
    true = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return 2 * logits, [CLASSES[index] for index in true]


def answers_of(decision):
    """What the batch's decision says of each row."""
    labels, probabilities = (sparse.csr_array(m) for m in (decision.labels, decision.probabilities))
    for row, ends in enumerate(decision.most_specific()):
        columns = np.flatnonzero(labels.toarray()[row])
        names = [decision.nodes[column] for column in columns]
        yield {
            "labels": names,
            "most_specific": [name for name in names if name in ends],
            "probabilities": pytest.approx(probabilities.toarray()[row, columns].tolist()),
            "risk": pytest.approx(decision.risk[row]),
            "optimal": decision.optimal[row],
            "accepted": decision.accepted[row],
        }


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"loss": losses.FBeta()},
        {"guarantee": guarantees.Recall(0.9)},
        {"guarantee": guarantees.SelectiveAccuracy(0.7)},
    ],
)
def test_every_form_of_a_softmax_row_gets_the_answer_of_the_batch(settings, tmp_path):
    logits, y = held_out()
    hr.save_model(
        hr.Decoder(H, **settings).fit(hr.Softmax.from_logits(logits, CLASSES), y), tmp_path / "d"
    )
    decoder, new = hr.load_model(tmp_path / "d"), held_out(30, seed=1)[0]
    expected = list(answers_of(decoder.decode(hr.Softmax.from_logits(new, CLASSES), review=True)))
    assert len({tuple(answer["labels"]) for answer in expected}) > 3
    for row, answer in zip(new, expected, strict=True):
        named = dict(reversed(list(zip(CLASSES, row.tolist(), strict=True))))
        forms = [row, row[None], row.tolist(), special.softmax(row), named, pd.Series(named)]
        forms += [hr.Softmax.from_logits(row, CLASSES), pl.DataFrame([named])]
        forms += [[{"label": label, "score": score} for label, score in named.items()]]
        for form in forms:
            assert json.loads(json.dumps(decoder.decode_one(form))) == answer


@pytest.mark.parametrize("is_fitted", [False, True])
def test_every_form_of_marginals_gets_the_answer_of_the_batch(is_fitted):
    logits, y = held_out()
    scores = hr.Softmax.from_logits(logits, CLASSES).marginals(H)
    decoder = hr.Decoder(H).fit(scores, y) if is_fitted else hr.Decoder(H)
    new = scores[:10]
    for row, answer in zip(new, answers_of(decoder.decode(new, review=True)), strict=True):
        named = dict(zip(H.nodes, row, strict=True))
        forms = [row, tuple(row), named, pd.Series(named)[::-1], pl.Series(row)]
        for form in (*forms, sparse.csr_array(row), sparse.csr_matrix(row)):
            assert decoder.decode_one(form) == answer


def test_several_models_give_a_row_each():
    logits, y = held_out()
    models = {"a": hr.Softmax.from_logits(logits, CLASSES)}
    models["b"] = models["a"].marginals(H)
    decoder = hr.Decoder(H).fit(models, y)
    answer = next(answers_of(decoder.decode(models, review=True)))
    assert decoder.decode_one({"b": models["b"][0], "a": logits[0]}) == answer
    with pytest.raises(hr.HieriskError, match="fitted on a dict of the models"):
        decoder.decode_one({"a": logits[0]})


def test_pins_and_a_group_apply_to_the_row():
    row = {"pet": 0.9, "pet/cat": 0.8}
    assert hr.Decoder(H).decode_one(row, forbid="pet/cat")["labels"] == ["pet"]
    assert hr.Decoder(H).decode_one(row, require=["car"])["most_specific"] == ["pet/cat", "car"]
    logits, y = held_out()
    scores, groups = hr.Softmax.from_logits(logits, CLASSES), ["north", "south"] * 200
    decoder = hr.Decoder(H, guarantee=guarantees.Recall(0.9)).fit(scores, y, groups=groups)
    answers = answers_of(decoder.decode(scores, groups=groups, review=True))
    for row, group, answer in zip(logits[:40], groups, answers, strict=False):
        assert decoder.decode_one(row, group=group) == answer


def test_labels_that_json_lacks_become_text():
    day = datetime.date(2020, 1, 2)
    decoder = hr.Decoder(hr.Hierarchy.from_edges([(7, day)]))
    assert json.dumps(decoder.decode_one([1, 1])["labels"]) == '[7, "2020-01-02"]'


@pytest.mark.parametrize(
    ("has_logits", "row", "message"),
    [
        (False, [2.0, -1.0, 0.5, 3.0], "outside"),
        (False, [0.5, 0.5], "4 classes but 2 columns"),
        (False, {"pet/cat": 0.5}, "sum to 0.5"),
        (True, {"pet/cat": 3.0, "pet/dog": -1.0}, "give them all"),
        (True, {"pet/cat": "high"}, "'pet/cat' must be a number"),
        (False, {"pet/cow": 1}, "unknown class"),
        (True, {"pet/cat": 10**400}, "must be a number"),
        (True, [10**400] * 4, "too large"),
        (True, {}, "empty"),
        (True, [], "0 scores"),
        (True, "pet", "must be a list"),
        (True, None, "must be a list"),
        (True, [{"label": ["pet"], "score": 1}], "must be a list of dicts"),
        (True, [[1.0, 2.0, 3.0, 4.0]] * 2, "one row, not 2"),
        (True, [1.0, None, 3.0, 4.0], "NaN"),
    ],
)
def test_a_bad_row_is_refused(has_logits, row, message):
    logits, y = held_out(60)
    scores = hr.Softmax.from_logits(logits, CLASSES)
    scores = scores if has_logits else hr.Softmax(special.softmax(logits, axis=1), CLASSES)
    with pytest.raises(hr.HieriskError, match=message):
        hr.Decoder(H).fit(scores, y).decode_one(row)


@pytest.mark.parametrize("of_classes", [False, True])
def test_a_logit_that_is_left_out_is_not_taken_for_0(of_classes):
    logits, y = held_out()
    marginals = hr.Softmax.from_logits(logits, CLASSES).marginals(H).clip(1e-6, 1 - 1e-6)
    scores = pd.DataFrame(logits, columns=CLASSES)
    scores = scores if of_classes else pd.DataFrame(special.logit(marginals), columns=H.nodes)
    decoder, whole = hr.Decoder(H).fit(scores, y), scores.iloc[0].to_dict() | {"pet/dog": 0.0}
    assert decoder.decode_one(whole) == decoder.decode_one(pd.Series(whole))
    with pytest.raises(hr.HieriskError, match=r"lists 2 labels.*give them all"):
        decoder.decode_one({"pet/cat": 3, "pet/dog": -3})
    if of_classes:
        with pytest.raises(hr.HieriskError, match="were logits in fitting"):
            decoder.decode_one([0.1, 0.7, 0.1, 0.1])


def test_the_order_of_a_mappings_keys_never_decides():
    by_column = hr.Decoder(loss=losses.TopK(1, costs=[1, 5]))
    assert by_column.decode_one([0.9, 0.3])["labels"] == [1]
    with pytest.raises(hr.HieriskError, match="a mapping has no order"):
        by_column.decode_one({"a": 0.9, "b": 0.3})
    by_name = hr.Decoder(loss=losses.TopK(1, costs={"a": 1, "b": 5}))
    assert by_name.decode_one({"b": 0.3, "a": 0.9})["labels"] == ["b"]


def test_the_pins_of_a_batch_are_refused():
    with pytest.raises(hr.HieriskError, match="require must list the row's labels"):
        hr.Decoder(H).decode_one({"pet": 0.9}, require=[{"car"}])
