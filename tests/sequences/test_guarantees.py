import warnings

import numpy as np
import pytest

import hierisk as hr
from hierisk import HieriskError, sequences
from hierisk.guarantees import (
    AllCorrect,
    AllFound,
    Precision,
    Recall,
    SelectiveAccuracy,
    SpanCoverage,
)
from tests.sequences import oracle
from tests.sequences.simulated import TAGS, codes, sentences, spans_of

BIO = sequences.bio(TAGS)


@pytest.fixture(scope="module")
def population():
    return sentences(1200, np.random.default_rng(0))


def level_reached(promise, true, said):
    true, said = (
        [{s for s in row if s[2] in (promise.labels or s)} for row in side] for side in (true, said)
    )
    pairs = []
    for t, s in zip(true, said, strict=True):
        inside = sum(any(a <= first and last <= b for a, b, _ in s) for first, last, _ in t)
        pairs.append(
            {
                Recall: (len(t & s), len(t)),
                Precision: (len(t & s), len(s)),
                SpanCoverage: (inside, len(t)),
                AllFound: (bool(t) and t <= s, bool(t)),
                AllCorrect: (s <= t, 1),
            }[type(promise)]
        )
    part, whole = np.array(pairs, float).T
    return (
        part.sum() / whole.sum()
        if promise.average == "micro"
        else np.mean(part[whole > 0] / whole[whole > 0])
    )


@pytest.mark.parametrize(
    "promise",
    [
        Recall(0.7),
        Recall(0.7, 0.9, average="micro", labels=["PER"]),
        Precision(0.85, average="micro"),
        Precision(0.85, labels=["LOC"]),
        AllFound(0.6),
        AllCorrect(0.95),
        SpanCoverage(0.9, labels=["PER"]),
        SpanCoverage(0.9, average="micro"),
        SpanCoverage(0.9, 0.9),
    ],
    ids=repr,
)
def test_a_guarantee_on_spans_holds_and_is_not_idle(population, promise):
    (logits, truth, true), levels = population, []
    for rows in np.random.default_rng(1).integers(1200, size=(30, 700)):
        decoder = hr.Decoder(BIO, guarantee=promise)
        try:
            with warnings.catch_warnings(action="ignore"):
                decoder.fit([logits[i] for i in rows], [truth[i] for i in rows], logits=True)
        except HieriskError:
            continue
        levels.append(level_reached(promise, true, spans_of(decoder.decode(logits))))
    assert len(levels) >= 20
    assert np.mean(levels) < promise.level + 0.1
    if promise.confidence:
        assert np.less(levels, promise.level).sum() <= 6
    else:
        assert np.mean(levels) > promise.level - 2.5 * np.std(levels) / np.sqrt(len(levels))


def test_accepted_codes_are_right_and_the_check_digit_accepts_more():
    rng = np.random.default_rng(2)
    (logits, truth), short, shares = codes(2500, rng), 0, []
    for rows in rng.integers(2500, size=(15, 800)):
        decoder = hr.Decoder(sequences.luhn(), guarantee=SelectiveAccuracy(0.9))
        decision = decoder.fit(logits[rows], np.array(truth)[rows], logits=True).decode(logits)
        short += (decision.labels == truth).all(axis=1)[decision.accepted].mean() < 0.9
        shares.append(decision.accepted.mean())
    free = hr.Decoder([], guarantee=SelectiveAccuracy(0.9)).fit(logits, truth, logits=True)
    assert short <= 4
    assert np.mean(shares) > free.guarantee_.answered + 0.1
    assert all(map(oracle.luhn, decision.labels.tolist()))
    assert decision.to_frame()["accepted"].to_list() == decision.accepted.tolist()


def test_a_sentence_is_accepted_by_its_probability_among_the_valid_ones(population):
    decoder = hr.Decoder(BIO, guarantee=SelectiveAccuracy(0.85)).fit(*population[:2], logits=True)
    logits = [row for row in population[0] if len(row) == 3][:60]
    decision, valid = decoder.decode(logits, k=2), oracle.taggings(3, TAGS, "iob2")
    for row, marginals in enumerate(decoder.calibrate(logits)):
        chances = oracle.conditioned(oracle.independent(marginals), valid)
        first, second = sorted(chances, key=chances.get, reverse=True)[:2]
        assert [tuple(each.labels) for each in decision.k_best(row)] == [first, second]
        assert decision.accepted[row] == (chances[first] > decoder.guarantee_.threshold)
    assert 0 < decision.accepted.mean() < 1


@pytest.mark.parametrize("name", oracle.SCHEME_LETTERS)
@pytest.mark.parametrize("promise", [SpanCoverage(0.9), Recall(0.6, labels="PER")], ids=repr)
def test_every_scheme_gets_valid_tags_that_reach_what_was_certified(name, promise):
    logits, truth, true = sentences(150, np.random.default_rng(3), name, signal=3.5)
    tags = oracle.scheme_tags(name, ["LOC", "PER"])
    promise = type(promise)(promise.level, labels=promise.labels, calibrate=False)
    decoder = hr.Decoder(sequences.scheme(tags, name), guarantee=promise)
    decision = decoder.fit(logits, truth, logits=True).decode(logits)
    said = spans_of(decision)
    assert decision.to_symbols() == [
        oracle.spell(s, len(y), name) for s, y in zip(said, truth, strict=True)
    ]
    assert promise.level <= level_reached(promise, true, said) < promise.level + 0.05


def test_a_list_of_names_is_not_missed_behind_the_sentences_with_one():
    rng, tags = np.random.default_rng(4), ["O", "B-PER", "I-PER"]
    truth = [[1, 0] * 10 if row % 20 == 0 else [1, 0] for row in range(400)]
    chances = [
        np.where(y, rng.uniform(*(0.1, 0.3) if len(y) > 2 else (0.5, 1), len(y)), 0.01)
        for y in truth
    ]
    scores = [np.c_[1 - p, p, 0 * p] for p in chances]
    decoder = hr.Decoder(sequences.bio(tags), guarantee=SpanCoverage(0.9, calibrate=False))
    found = sum(map(len, decoder.fit(scores, truth).decode(scores).to_spans()))
    assert found / sum(map(sum, truth)) >= 0.9


def test_each_group_gets_its_own_threshold():
    rng = np.random.default_rng(5)
    easy, hard = sentences(300, rng, signal=4), sentences(300, rng, signal=1.5)
    (logits, truth, true), groups = map(list.__add__, easy, hard), ["easy"] * 300 + ["hard"] * 300
    promise = SpanCoverage(0.9, calibrate=False)
    decoder = hr.Decoder(BIO, guarantee=promise).fit(logits, truth, logits=True, groups=groups)
    said = spans_of(decoder.decode(logits, groups=groups))
    for part in (slice(300), slice(300, None)):
        assert 0.9 <= level_reached(promise, true[part], said[part]) < 0.93


@pytest.mark.parametrize(
    ("rule", "promise", "message"),
    [
        (BIO, Recall(0.99), "cannot be reached.*span coverage"),
        (BIO, SpanCoverage(0.9, labels=["PRE"]), "unknown type 'PRE'"),
        (BIO, SpanCoverage(0.9999), "needs at least 9,999"),
        (BIO, Recall(0.5, average="each"), "does not apply to spans"),
        (BIO & sequences.count("B-PER", max=5), Recall(0.5), "tag scheme alone"),
        ([], Precision(0.5), "needs to know the tag scheme"),
    ],
)
def test_what_cannot_be_promised_is_refused(population, rule, promise, message):
    with pytest.raises(HieriskError, match=message):
        hr.Decoder(rule, guarantee=promise).fit(*population[:2], logits=True)


def test_a_guarantee_is_not_given_before_it_is_certified(population):
    with pytest.raises(HieriskError, match="not certified"):
        hr.Decoder(BIO, guarantee=Recall(0.5)).decode(population[0], logits=True)
