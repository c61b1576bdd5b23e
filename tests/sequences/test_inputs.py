"""A network's output as it comes: padded, in pieces, as logits, as tensors, with its own names."""

import warnings

import numpy as np
import pytest
import torch
from scipy.special import softmax
from seqeval.metrics import f1_score

import hierisk as hr
from hierisk import losses
from hierisk import sequences as sq

TAGS = ["O", "B-PER", "I-PER"]
WORD_IDS = [[None, 0, 0, 1, 2, None], [None, 0, 1, 1, None, None], [None] * 6]
KEPT = np.array([[0, 1, 0, 1, 1, 0], [0, 1, 1, 0, 0, 0], [0] * 6], bool)
LOGITS = np.random.default_rng(0).normal(size=(3, 6, 3)).round(1) * 2.5
PADDED = np.where(KEPT[..., None], LOGITS, np.nan)
SHORT = [row[kept] for row, kept in zip(LOGITS, KEPT, strict=True)]
MARGINALS = [softmax(row, axis=1) for row in SHORT]
HIDDEN = np.ma.masked_invalid(PADDED)
NUMBERED = np.nan_to_num(np.array(WORD_IDS, float), nan=-1).astype(int)
WAYS = {
    "mask": (PADDED, {"mask": KEPT}),
    "mask of ones": (list(PADDED), {"mask": KEPT.astype(int).tolist()}),
    "word ids": (PADDED, {"word_ids": WORD_IDS}),
    "both": (PADDED, {"word_ids": np.maximum(NUMBERED, -1), "mask": NUMBERED >= 0}),
    "masked array": (HIDDEN, {}),
    "masked arrays": (list(HIDDEN), {}),
    "tensors": (torch.tensor(PADDED, requires_grad=True), {"word_ids": torch.tensor(NUMBERED)}),
    "bfloat16": (torch.tensor(PADDED).bfloat16(), {"mask": torch.tensor(KEPT)}),
    "ragged tensors": ([torch.tensor(row).half() for row in SHORT], {}),
    "mappings": ([[dict(zip(TAGS[::-1], t[::-1], strict=True)) for t in row] for row in SHORT], {}),
}


def assert_same(found, expected):
    assert found.to_symbols() == expected.to_symbols()
    assert found.risk == pytest.approx(expected.risk)


@pytest.mark.parametrize("loss", [losses.Hamming(), losses.ZeroOne(), losses.Span(2)], ids=repr)
@pytest.mark.parametrize("way", WAYS)
def test_what_is_left_out_is_as_if_it_were_never_there(way, loss):
    (scores, options), rule, links = WAYS[way], sq.bio(TAGS), np.arange(9).reshape(3, 3) % 4
    given = options | {"logits": True, "loss": loss}
    expected = hr.decode_sequences(MARGINALS, rule, loss=loss)
    assert_same(hr.decode_sequences(scores, rule, **given), expected)
    risks = hr.sequence_risk(expected.labels, scores, constraint=rule, **given)
    assert risks == pytest.approx(expected.risk)
    regrets = [each.regret for each in hr.explain_sequence(scores, rule, **given)]
    assert regrets == pytest.approx(
        [r.regret for r in hr.explain_sequence(MARGINALS, rule, loss=loss)]
    )
    chained = hr.decode_sequences(sq.Chain(SHORT, links), rule, loss=loss)
    links = torch.tensor(links * 1.0, requires_grad=True)
    assert_same(hr.decode_sequences(sq.Chain(scores, links, **options), rule, loss=loss), chained)
    assert_same(hr.decode_sequences(sq.Chain(scores, links), rule, **given), chained)


def test_candidates_may_be_padded_as_the_scores_are():
    best = np.where(KEPT, LOGITS.argmax(axis=2), -100)
    expected = [(1 - row.max(axis=1, initial=0)).sum() for row in MARGINALS]
    assert hr.sequence_risk(best, PADDED, mask=KEPT, logits=True) == pytest.approx(expected)
    twice = hr.sequence_risk(best[[0, 0]].tolist(), PADDED[:1], mask=KEPT[:1], logits=True)
    assert twice == pytest.approx([expected[0]] * 2)


def test_a_masked_array_of_probabilities():
    ones = np.ma.masked_array([[0.9, 0.9, 0.2]], [[False, True, False]])
    assert hr.decode_sequences(ones).to_symbols() == [[1, 0]]


def test_one_logit_a_position_is_that_of_a_one():
    assert hr.decode_sequences([[np.log(3), -np.log(4)]], logits=True).risk == pytest.approx([0.45])


@pytest.mark.parametrize(
    "names",
    [
        {"B-PER": 1, "I-PER": 2, "O": 0},
        {2: "I-PER", 1: "B-PER", 0: "O"},
        {"1": "B-PER", "2": "I-PER", "0": "O"},
    ],
)
def test_a_mapping_in_either_direction_gives_the_columns(names):
    marginals, expected = np.eye(3)[[[0, 1, 2]]], [TAGS]
    assert hr.decode_sequences(marginals, sq.bio(names)).to_symbols() == expected
    assert hr.decode_sequences(marginals, sq.bio(), names).to_symbols() == expected
    assert hr.decode_sequences(sq.Chain(marginals, symbols=names)).to_symbols() == expected


def test_mappings_name_their_own_symbols():
    row = [{"O": 0.6, "B-PER": 0.4}, {"I-PER": 0.9, "O": 0.1}]
    for given in ([row], row):
        assert hr.decode_sequences(given, sq.bio()).to_symbols() == [["B-PER", "I-PER"]]


@pytest.mark.parametrize(
    ("tags", "written", "mistaken", "labels"),
    [
        (TAGS, "iob1", "iob2", [0, 2, 0]),
        (TAGS, "iob2", "iob1", [0, 1, 2]),
        (["O", "E-X", "I-X"], "ioe1", "ioe2", [0, 2, 0]),
        (["O", "E-X", "I-X"], "ioe2", "ioe1", [2, 1, 0]),
    ],
)
def test_scores_in_the_sibling_scheme_are_refused_once_that_is_sure(
    tags, written, mistaken, labels
):
    marginals = 0.997 * np.eye(3)[[labels]] + 0.001
    with warnings.catch_warnings(action="error"):
        assert hr.decode_sequences(marginals, sq.scheme(tags, written)).labels.tolist() == [labels]
    with pytest.warns(hr.HieriskWarning, match=f"look like the scheme '{written}'"):
        hr.decode_sequences(marginals, sq.scheme(tags, mistaken))
    with pytest.raises(hr.HieriskError, match=f"look like the scheme '{written}'"):
        hr.decode_sequences(marginals.repeat(6, axis=0), sq.scheme(tags, mistaken))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sq.bio(["O", "I-LOC"]), "no span of type 'LOC'.*iob1"),
        (lambda: sq.bioes(TAGS), "no span of type 'PER'.*iob2"),
        (lambda: hr.decode_sequences(MARGINALS, logits=True), "already probabilities"),
        (lambda: hr.decode_sequences([[0.1, 0.2]], word_ids=[[0, 2]]), "skips word 1 at row 0"),
    ],
)
def test_likely_mistakes_are_refused(call, message):
    with pytest.raises(hr.HieriskError, match=message):
        call()


def test_what_only_resembles_a_mistake_is_decoded():
    assert hr.decode_sequences([[1.0, 1.0]], logits=True).risk == pytest.approx([2 / (1 + np.e)])
    left_out = sq.bio(["O", "B-PER", "[I-LOC]"])
    assert hr.decode_sequences([[[0.1, 0.3, 0.6]]], left_out).to_symbols() == [["B-PER"]]
    with pytest.warns(hr.HieriskWarning, match="begins with word 1 at row 1.*as a window"):
        windows = hr.decode_sequences([[0.1, 0.9], [0.9, 0.2]], word_ids=[[0, 1], [1, 2]])
    assert windows.to_symbols() == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("scores", "options", "message"),
    [
        (LOGITS, {"logits": False}, "logits need logits=True"),
        (PADDED, {"mask": NUMBERED >= 0}, "row 0, position 2, symbol 0 is NaN"),
        (LOGITS, {"mask": NUMBERED}, "go in word_ids"),
        (LOGITS, {"mask": KEPT[:, :5]}, "mask has 5 positions in row 0"),
        (LOGITS, {"mask": KEPT[:2]}, "mask has 2 rows"),
        (LOGITS[:1], {"word_ids": WORD_IDS[0]}, r"write \[row\] for one row"),
        (np.ma.masked_less(LOGITS, 0), {}, "only some symbols are masked"),
        (np.full((1, 1, 2), -np.inf), {}, "every logit in row 0, position 0"),
        (sq.Joint({"01": 1}), {}, "does not apply to a Joint"),
        (sq.Joint({"01": 1}), {"logits": False, "mask": [[1, 0]]}, "out of a Joint"),
        ([[{"B-PRE": 1}]], {"symbols": TAGS}, "did you mean 'B-PER'"),
    ],
)
def test_mistakes(scores, options, message):
    with pytest.raises(hr.HieriskError, match=message):
        hr.decode_sequences(scores, **({"logits": True} | options))


@pytest.mark.filterwarnings("error::hierisk.HieriskWarning")
def test_from_padded_tensors_to_spans_and_their_f1_in_three_lines(data):
    z = np.load(data / "tagging" / "bert_ner.npz")

    d = hr.decode_sequences(z["logits"], sq.bio(z["tags"]), logits=True, word_ids=z["word_ids"])
    spans = d.to_spans()
    f1 = hr.metrics.span_f_score(z["labels"], d)

    true = [z["tags"][row[row >= 0]].tolist() for row in z["labels"]]
    assert f1 == pytest.approx(f1_score(true, d.to_symbols()))
    # This model also tags MISC, which the truth does not mark.
    without = [[tag if "MISC" not in tag else "O" for tag in row] for row in d.to_symbols()]
    marked = hr.metrics.span_f_score(z["labels"], d, types=["PER", "ORG", "LOC"])
    assert marked == pytest.approx(f1_score(true, without))
    assert marked > 0.8
    assert sum(map(len, spans)) == sum(tag[0] == "B" for row in d.to_symbols() for tag in row)
