import pickle

import numpy as np
import pytest

import hierisk as hr
from hierisk import HieriskError, guarantees, losses, sequences
from tests.sequences import oracle
from tests.sequences.simulated import TAGS, codes, f1, scored, sentences, spans_of

BIO = sequences.bio(TAGS)


@pytest.fixture(scope="module")
def held_out():
    return sentences(600, np.random.default_rng(0))[:2]


@pytest.fixture(scope="module")
def new():
    return sentences(1500, np.random.default_rng(1))


@pytest.fixture(scope="module")
def fitted(held_out):
    return hr.Decoder(BIO, losses.Span()).fit(*held_out, logits=True)


def is_balanced(string):
    depths = np.cumsum([1 - 2 * symbol for symbol in string])
    return depths.min() >= 0 and depths[-1] == 0


RULES = {
    "parity": (sequences.parity(), lambda string: sum(string) % 2 == 0),
    "grammar": (sequences.Grammar("S -> '0' S '1' S | ε"), is_balanced),
    "list": (
        sequences.OneOf(["000111", "010101", "110000"]),
        lambda s: "".join(map(str, s)) in ("000111", "010101", "110000"),
    ),
    "linear": (sequences.Linear([1] * 6, min=2, max=4), lambda string: 2 <= sum(string) <= 4),
}


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize(
    ("loss", "literal"), [(losses.Hamming(), oracle.hamming), (losses.ZeroOne(), oracle.zero_one)]
)
def test_a_fitted_decoder_agrees_with_enumeration_for_its_calibrated_posterior(name, loss, literal):
    (rule, allows), rng = RULES[name], np.random.default_rng(2)
    valid = [string for string in oracle.strings([2] * 6) if allows(string)]
    truth = [list(valid[at]) for at in rng.integers(len(valid), size=130)]
    logits = scored(truth, 2, rng, signal=1.5)
    decoder = hr.Decoder(rule, loss).fit(logits[:120], truth[:120], logits=True)
    decision, ratios = decoder.decode(logits[120:]), []
    assert decoder.report_.chosen == "calibrated"
    for row, labels, risk in zip(
        decoder.calibrate(logits[120:]), decision.labels, decision.risk, strict=True
    ):
        risks = oracle.risks(oracle.independent(row), [2] * 6, literal)
        assert allows(tuple(labels))
        assert risks[tuple(labels)] == pytest.approx(min(map(risks.get, valid)))
        ratios.append(risk / risks[tuple(labels)])
    assert ratios == pytest.approx([ratios[0] if "scaled" in decision.method else 1] * 10)


def test_the_risk_under_a_check_digit_is_that_of_the_loss():
    rng = np.random.default_rng(3)
    decoder = hr.Decoder(sequences.luhn(), losses.ZeroOne()).fit(*codes(1500, rng), logits=True)
    logits, truth = codes(3000, rng)
    decision = decoder.decode(logits)
    wrong = (decision.labels != truth).any(axis=1).mean()
    assert decision.risk.mean() == pytest.approx(wrong, rel=0.15)


def test_spans_and_risks_become_honest(fitted, new):
    logits, _, true = new

    def gaps(decision):
        pairs = zip(decision.to_spans(), true, strict=True)
        surplus = np.mean([e.probability - (e[:3] in own) for row, own in pairs for e in row])
        errors = sum(len(t ^ s) for t, s in zip(true, spans_of(decision), strict=True))
        return abs(surplus), abs(decision.risk.sum() / errors - 1)

    assert np.less(gaps(fitted.decode(logits)), (0.03, 0.1)).all()
    assert np.greater(
        gaps(hr.decode_sequences(logits, BIO, logits=True, loss=losses.Span())), (0.05, 0.15)
    ).all()


def test_the_report_has_the_baselines_with_their_true_losses(fitted, held_out):
    (logits, truth), report = held_out, fitted.report_
    named = [[TAGS[at] for at in row] for row in truth]
    argmax = [[TAGS[at] for at in row.argmax(axis=1)] for row in logits]
    viterbi = hr.decode_sequences(logits, BIO, logits=True, loss=losses.ZeroOne()).to_symbols()
    assert report["argmax"].loss == pytest.approx(losses.Span()(named, argmax).mean())
    assert report["viterbi"].loss == pytest.approx(losses.Span()(named, viterbi).mean())
    assert report["calibrated"].loss < report["threshold"].loss < report["constant"].loss


@pytest.mark.parametrize("is_fitted", [False, True])
def test_micro_f_is_entity_f(held_out, new, is_fitted):
    (logits, truth, true), decoder = new, hr.Decoder(BIO, losses.MicroF())
    decoder = decoder.fit(*held_out, logits=True) if is_fitted else decoder
    decision = decoder.decode(logits, logits=True)
    reached, named = f1(true, spans_of(decision)), [[TAGS[at] for at in row] for row in truth]
    assert losses.MicroF()(named, decision.to_symbols()).mean() == pytest.approx(1 - reached)
    assert reached > f1(true, spans_of(hr.decode_sequences(logits, symbols=TAGS, logits=True)))
    if is_fitted:
        assert decision.risk.mean() == pytest.approx(1 - reached, abs=0.03)
        assert decoder.decode(logits[7:8]).to_symbols() == decision.to_symbols()[7:8]


def test_micro_f_finds_the_best_ratio_of_expectations():
    rng, valid = np.random.default_rng(4), oracle.taggings(2, TAGS, "iob2")
    rows = rng.dirichlet(np.ones(5), (5, 2))
    chances = [oracle.conditioned(oracle.independent(row), valid) for row in rows]
    hits = [
        {s: sum(p * len(valid[s] & valid[t]) for t, p in c.items()) for s in valid} for c in chances
    ]
    true = sum(p * len(valid[t]) for c in chances for t, p in c.items())
    labels = map(tuple, hr.decode_sequences(rows, BIO, loss=losses.MicroF()).labels.tolist())
    said = [(own[s], len(valid[s])) for own, s in zip(hits, labels, strict=True)]
    found = 2 * sum(h for h, _ in said) / (true + sum(n for _, n in said))
    # No taggings have a higher ratio if and only if none has a positive surplus over this one.
    surplus = sum(max(2 * own[s] - found * len(valid[s]) for s in valid) for own in hits)
    assert surplus == pytest.approx(found * true)


def test_every_form_of_scores_and_truth_gives_the_same_fit(fitted, held_out, new):
    logits, truth = held_out
    padded, labels = np.zeros((600, 17, 5)), np.full((600, 17), -100)
    word_ids = np.full((600, 17), -1)
    for row, (z, y) in enumerate(zip(logits, truth, strict=True)):
        padded[row, 1 : 2 * len(y) : 2], labels[row, 1 : 2 * len(y) : 2] = z, y
        word_ids[row, 1 : 2 * len(y) + 1] = np.arange(len(y)).repeat(2)
    names = [[TAGS[at] for at in row] for row in truth]
    iob1 = [
        ["I" + t[1:] if t[0] == "B" and b == "O" else t for b, t in zip(["O", *r], r, strict=False)]
        for r in names
    ]
    marginals = [np.exp(z) / np.exp(z).sum(axis=1, keepdims=True) for z in logits]
    calls = [
        (padded, labels, {"logits": True, "word_ids": word_ids}),
        (padded, names, {"logits": True, "mask": labels >= 0}),
        (logits, labels, {"logits": True}),
        (logits, iob1, {"logits": True}),
        (marginals, names, {}),
        (sequences.Chain(logits), names, {}),
    ]
    for scores, y, options in calls:
        decoder = hr.Decoder(BIO, losses.Span()).fit(scores, y, **options)
        risk = decoder.decode(new[0][:50], logits=True).risk
        assert risk == pytest.approx(fitted.decode(new[0][:50]).risk, rel=1e-3)
    decoder = hr.Decoder(BIO).fit(padded, labels, logits=True, word_ids=word_ids)
    with pytest.raises(HieriskError, match=r"fitted on padded rows.*word_ids"):
        decoder.decode(padded)
    with pytest.raises(HieriskError, match=r"-100 is not a symbol of row 0, position 0.*word_ids"):
        hr.Decoder(BIO).fit(padded, labels, logits=True)


def test_a_chain_stays_a_chain_and_its_temperature_is_found():
    rng = np.random.default_rng(5)
    links, emissions = rng.normal(size=(3, 3)), rng.normal(size=(1500, 3, 3))
    tables = [oracle.chain(row, links, [0] * 3, [0] * 3) for row in emissions]
    truth = [list(table)[rng.choice(27, p=list(table.values()))] for table in tables]
    given = sequences.Chain(3 * emissions, 2 * links)
    decoder = hr.Decoder([], losses.ZeroOne()).fit(given, truth)
    assert decoder.calibrate(given).transitions == pytest.approx(links, abs=0.15)
    assert decoder.decode(given).risk[:200] == pytest.approx(
        [1 - max(t.values()) for t in tables[:200]], abs=0.06
    )
    with pytest.raises(HieriskError, match="fitted on a chain with transition scores"):
        decoder.decode(emissions, logits=True)


def test_columns_in_another_order_are_matched_by_name(fitted, new):
    order, logits = [3, 0, 4, 1, 2], new[0][:40]
    moved = fitted.decode([row[:, order] for row in logits], symbols=[TAGS[at] for at in order])
    assert moved.to_symbols() == fitted.decode(logits).to_symbols()


def test_a_row_does_not_depend_on_its_batch(fitted, new):
    logits = [*new[0], np.zeros((0, 5))]
    whole = fitted.decode(logits)
    alone = [fitted.decode([row]).risk[0] for row in logits[-20:]]
    assert whole.risk[-20:] == pytest.approx(alone, rel=1e-9)
    assert fitted.risk(whole.labels, logits) == pytest.approx(whole.risk)
    assert len(fitted.decode([])) == 0


def test_a_ruled_out_tag_stays_ruled_out(fitted):
    only_outside = [[[0, *[-np.inf] * 4], [-9, 9, 0, 0, 0]]]
    assert fitted.calibrate(only_outside)[0, 0].tolist() == [1, 0, 0, 0, 0]


def test_a_tuned_rule_that_wins_is_used_and_proves_nothing():
    # Viterbi learns from the check digit, of which the marginals of single digits know nothing.
    rng = np.random.default_rng(6)
    logits, truth = codes(3000, rng)
    decoder = hr.Decoder(sequences.luhn()).fit(logits, truth, logits=True)
    decision = decoder.decode(logits[:30], k=2)
    viterbi = hr.decode_sequences(logits[:30], sequences.luhn(), logits=True, loss=losses.ZeroOne())
    assert decoder.report_.chosen == "viterbi"
    assert decision.to_symbols() == viterbi.to_symbols()
    assert not decision.optimal.any()
    assert decision.risk == pytest.approx(decoder.risk(decision.labels, logits[:30]))
    assert decision.k_best(3)[0].risk == pytest.approx(decoder.explain(logits, row=3).risk)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda y: [["B-ORG", *["O"] * (len(y[0]) - 1)], *y[1:]],
            r"'B-ORG' is not a symbol of row 0.*'B-LOC'",
        ),
        (lambda y: [*y[:3], [*y[3], 0], *y[4:]], r"true sequence of row 3 has length"),
        (lambda y: y[1:], "599 true sequences but 600 rows"),
        (lambda y: [[0] * len(row) for row in y], "no span|no better"),
        (lambda y: [[(0, 3, 4, 1, 2)[at] for at in row] for row in y], "in another order"),
    ],
)
def test_truth_that_does_not_fit_the_scores_is_refused(held_out, change, message):
    with pytest.raises(HieriskError, match=message):
        hr.Decoder(BIO).fit(held_out[0], change(held_out[1]), logits=True)


def test_shuffled_truth_is_refused():
    logits, truth = codes(300, np.random.default_rng(7))
    with pytest.raises(HieriskError, match="no better than other rows"):
        hr.Decoder(sequences.luhn()).fit(logits, truth[::-1], logits=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda d, x: d.decode(x, symbols=["O", "B-A", "I-A", "B-B", "I-B"]),
            "fitted for the 5 symbols",
        ),
        (lambda d, x: d.decode([row[:, :3] for row in x]), "5 symbols, but the logits have 3"),
        (lambda d, x: d.decode(d.calibrate(x)), "already probabilities"),
        (lambda d, x: d.replace(h=sequences.bio()), "fitted for another rule"),
        (lambda d, x: d.decode(x, review=True), "review needs a decoder of labels"),
        (lambda d, x: d.decode(x, require=[["O"]]), "need a hierarchy"),
        (lambda d, x: d.decode_by_size(x), "this one is for sequences"),
        (lambda d, x: hr.Decoder().decode([[0.5]], logits=True), "logits applies only to"),
        (lambda d, x: hr.Decoder(guarantee=guarantees.SpanCoverage(0.9)), "needs a tag scheme"),
        (lambda d, x: hr.Decoder(BIO, gap=0.1), "gap needs a hierarchy"),
        (
            lambda d, x: hr.Decoder(BIO).fit(x[:5], d.decode(x[:5]).labels, logits=True),
            "too few rows",
        ),
    ],
)
def test_a_mistaken_call_is_refused(fitted, new, call, message):
    with pytest.raises(HieriskError, match=message):
        call(fitted, new[0][:20])


def reloaded(decoder, folder):
    hr.save_model(decoder, folder / "d.hierisk")
    return hr.load_model(folder / "d.hierisk")


@pytest.mark.parametrize(
    "settings",
    [
        {"loss": losses.MicroF()},
        {"loss": losses.Span(miss={"PER": 3, "LOC": 1})},
        {"loss": losses.SymbolHamming(symbol_costs=1 - np.eye(5))},
        {"guarantee": guarantees.SpanCoverage(0.9, labels=["PER"])},
        {"guarantee": guarantees.SelectiveAccuracy(0.8)},
    ],
)
def test_a_fitted_decoder_is_stored_whole(held_out, new, settings, tmp_path):
    decoder = hr.Decoder(BIO, **settings).fit(*held_out, logits=True)
    before = decoder.decode(new[0][:100])
    for other in (reloaded(decoder, tmp_path), pickle.loads(pickle.dumps(decoder))):
        after = other.decode(new[0][:100])
        assert after.to_spans() == before.to_spans()
        assert (after.risk == before.risk).all()
        assert (after.accepted == before.accepted).all()
        assert str(other.report_) == str(decoder.report_)


@pytest.mark.parametrize(
    "rule",
    [
        [],
        *(rule for rule, _ in RULES.values()),
        sequences.Grammar({"S": ([0, "S", 1], [])}),
        sequences.checksum(3, [1, 2], 1) & sequences.count({0}, min=2),
        sequences.regex("0*1*") & sequences.OneOf(["000111", "011111", "101010"]),
        sequences.transitions([[0, 1], [1, 1]], start=[1, 0]),
        sequences.Automaton([("p", 0, "p"), ("p", 1, ("q", 1)), (("q", 1), None, "p")], "p", {"p"}),
        sequences.Linear(np.ones((2, 6, 2)) * [0, 1], min=[1, 2])
        & sequences.Linear([1] * 6, max=3),
        sequences.luhn(),
    ],
    ids=repr,
)
def test_the_model_file_holds_every_kind_of_rule(rule, tmp_path):
    scores, decoder = np.random.default_rng(8).random((30, 6)), hr.Decoder(rule)
    other = reloaded(decoder, tmp_path)
    assert repr(other.h) == repr(decoder.h).replace("{0}", "[0]")
    assert (
        other.decode(scores, symbols=[0, 1]).to_symbols()
        == decoder.decode(scores, symbols=[0, 1]).to_symbols()
    )
