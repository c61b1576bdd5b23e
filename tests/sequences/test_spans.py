"""Tag schemes, span probabilities and the span loss, against every set of spans."""

from functools import cache

import numpy as np
import pytest

import hierisk as hr
from hierisk import losses
from hierisk import sequences as sq
from tests.sequences import oracle

pytestmark = pytest.mark.filterwarnings("ignore:these scores")

SCHEMES = list(oracle.SCHEME_LETTERS)
BIO = ["O", "B-X", "I-X"]
PRICES = [
    ({"X": 1, "Y": 1}, {"X": 1, "Y": 1}),
    ({"X": 9, "Y": 2}, {"X": 0.5, "Y": 0}),
    ({"X": 1e9, "Y": 1e-3}, {"X": 1e7, "Y": 1e-3}),
]


def tags_of(name):
    return oracle.scheme_tags(name, "XY")


@cache
def well_formed(length, name):
    return oracle.taggings(length, tags_of(name), name)


@cache
def make_input(name, form):
    """What the decoder is given, and each row's distribution over well-formed strings."""
    rng, width = np.random.default_rng(len(name)), len(tags_of(name))
    lengths = (4, 4, 4) if form == "joint" else (3, 0, 4, 1, 2, 4 if width > 5 else 5)
    if form == "joint":
        valid = list(well_formed(4, name))
        outcomes = [valid[at] for at in rng.permutation(len(valid))[:9]]
        outcomes += [s for s in map(tuple, rng.integers(width, size=(3, 4))) if s not in outcomes]
        chances = rng.dirichlet(np.full(len(outcomes), 0.4), len(lengths))
        given = sq.Joint([[tags_of(name)[s] for s in each] for each in outcomes], chances)
        tables = [dict(zip(outcomes, row, strict=True)) for row in chances]
    elif form == "chain":
        rows = [2 * rng.normal(size=(length, width)) for length in lengths]
        links, (start, end) = rng.normal(size=(width, width)), rng.normal(size=(2, width))
        links[1, 0] = -np.inf
        given = sq.Chain(rows, links, start=start, end=end)
        tables = [oracle.chain(row, links, start, end) for row in rows]
    else:
        given = [rng.dirichlet(np.full(width, 0.4), length) for length in lengths]
        tables = list(map(oracle.independent, given))
    pairs = zip(tables, lengths, strict=True)
    return given, lengths, [oracle.conditioned(t, well_formed(n, name)) for t, n in pairs]


def literal_risks(distribution, spans, prices):
    truths = [(spans[string], chance) for string, chance in distribution.items() if chance]
    return {
        guess: sum(chance * oracle.span_loss(true, said, *prices) for true, chance in truths)
        for guess, said in spans.items()
    }


@cache
def all_risks(name, form, priced):
    _, lengths, tables = make_input(name, form)
    pairs = zip(tables, lengths, strict=True)
    return [literal_risks(table, well_formed(n, name), PRICES[priced]) for table, n in pairs]


def assert_spans(found, spans, distribution, labels):
    assert {entity[:3] for entity in found} == spans[tuple(labels)]
    for entity in found:
        chance = sum(p for string, p in distribution.items() if entity[:3] in spans[string])
        assert entity.probability == pytest.approx(chance, abs=1e-12)


@pytest.mark.parametrize("name", SCHEMES)
def test_a_scheme_allows_exactly_the_spellings_of_spans(name):
    tags = tags_of(name)
    suffixed = [f"{tag[2:]}-{tag[0]}" if tag != "O" else tag for tag in tags]
    for symbols in (tags, [*suffixed, "[PAD]", "<s>", "X"]):
        rule = sq.scheme(symbols, name)
        for length in range(5):
            assert rule.count(length) == len(well_formed(length, name))
            assert all(rule.accepts(symbols[s] for s in each) for each in well_formed(length, name))


@pytest.mark.parametrize("form", ["marginals", "chain", "joint"])
@pytest.mark.parametrize("name", SCHEMES)
@pytest.mark.parametrize("priced", range(len(PRICES)))
def test_the_best_spans_are_those_of_enumeration(name, form, priced):
    (given, lengths, tables), loss = make_input(name, form), losses.Span(*PRICES[priced])
    rule = sq.scheme(tags_of(name), name)
    decision = hr.decode_sequences(given, rule, loss=loss, k=3)
    spans, close = decision.to_spans(), {"abs": 1e-12 * PRICES[priced][0]["X"], "rel": 1e-11}
    for row, risks in enumerate(all_risks(name, form, priced)):
        best, found = sorted(risks.values())[:3], decision.k_best(row)
        assert [each.risk for each in found] == pytest.approx(best, **close)
        assert [risks[tuple(each.labels)] for each in found] == pytest.approx(best, **close)
        assert_spans(spans[row], well_formed(lengths[row], name), tables[row], decision.labels[row])
    assert any(spans)
    assert decision.optimal.tolist() == [form != "marginals"] * len(lengths)
    assert ("assumed independent positions" in decision.method) == (form == "marginals")
    worst = [max(risks, key=risks.get) for risks in all_risks(name, form, priced)]
    expected = [max(risks.values()) for risks in all_risks(name, form, priced)]
    assert hr.sequence_risk(worst, given, constraint=rule, loss=loss) == pytest.approx(expected)


@pytest.mark.parametrize("name", SCHEMES)
@pytest.mark.parametrize("form", ["marginals", "chain"])
def test_further_rules_hold_and_leave_the_probabilities_alone(name, form):
    tags, (given, _, _) = tags_of(name), make_input(name, form)
    listed = [s for n in range(6) for s in list(well_formed(n, name))[::3]]
    extras = [
        (sq.count("O", max=0), lambda s: 0 not in s),
        (sq.count(tags[1:3], max=1), lambda s: s.count(1) + s.count(2) <= 1),
        (sq.OneOf([[tags[s] for s in each] for each in listed]), set(listed).__contains__),
    ]
    for extra, allows in extras:
        decision = hr.decode_sequences(given, [sq.scheme(tags, name), extra], loss=losses.Span())
        for row, risks in enumerate(all_risks(name, form, 0)):
            valid = {string: risk for string, risk in risks.items() if allows(string)}
            assert valid[tuple(decision.labels[row])] == pytest.approx(min(valid.values()))
            assert decision.risk[row] == pytest.approx(min(valid.values()))


@pytest.mark.parametrize("name", ["iob2", "ioe1", "bioes"])
def test_a_chain_is_conditioned_on_its_own_rule(name):
    tags, rng = tags_of(name), np.random.default_rng(0)
    rows = [2 * rng.normal(size=(length, len(tags))) for length in (4, 2, 3)]
    links, zeros = rng.normal(size=(len(tags), len(tags))), np.zeros(len(tags))
    chain = sq.Chain(rows, links, rule=sq.scheme(tags, name) & sq.count("O", min=1, max=2))
    by_spans = hr.decode_sequences(chain, loss=losses.Span(miss=3))
    likeliest = hr.decode_sequences(chain, loss=losses.ZeroOne())
    for row, emissions in enumerate(rows):
        spans = well_formed(len(emissions), name)
        spans = {string: found for string, found in spans.items() if 1 <= string.count(0) <= 2}
        table = oracle.conditioned(oracle.chain(emissions, links, zeros, zeros), spans)
        expected = oracle.marginals(table, [len(tags)] * len(emissions))
        assert chain.marginals()[row] == pytest.approx(np.array(expected))
        assert likeliest.risk[row] == pytest.approx(1 - max(table.values()))
        risks = literal_risks(table, spans, ({"X": 3, "Y": 3}, {"X": 1, "Y": 1}))
        assert by_spans.risk[row] == pytest.approx(min(risks.values()))
        assert_spans(by_spans.to_spans()[row], spans, table, by_spans.labels[row])
    outside = [[0] * len(row) for row in rows]
    risks = hr.sequence_risk(outside, chain, loss=losses.ZeroOne())
    assert (risks == 1).tolist() == [True, False, True]


def test_spans_without_a_scheme_are_read_as_conll_reads_them():
    decision = hr.decode_sequences([[[0.75, 0.25, 0], [0, 0.2, 0.8]]], symbols=BIO)
    assert decision.to_spans() == [[(1, 2, "X", pytest.approx(0.2 + 0.75 * 0.8))]]


def test_a_span_that_breaks_even_is_left_out():
    decision = hr.decode_sequences([[[0.75, 0.25]]], sq.bio(["O", "B-X"]), loss=losses.Span(3))
    assert decision.to_spans() == [[]]


def test_words_can_be_segmented_with_no_outside_tag():
    rule = sq.scheme(list("BMES"), "bmes")
    decision = hr.decode_sequences(np.full((1, 3, 4), 0.25), rule, loss=losses.Span())
    assert decision.to_symbols() == [["B", "M", "E"]]
    assert decision.risk == pytest.approx([2.5])


@pytest.mark.parametrize("scale", [30, 1e4])
def test_large_logits_and_long_spans(scale):
    labels = [0, 1, *[2] * 300, 0, 1]
    logits = scale * np.eye(3)[[labels]]
    for given in ({"marginals": logits, "logits": True}, {"marginals": sq.Chain(logits)}):
        decision = hr.decode_sequences(constraint=sq.bio(BIO), loss=losses.Span(), **given)
        sure = pytest.approx(1)
        assert decision.to_spans() == [[(1, 302, "X", sure), (303, 304, "X", sure)]]
        assert decision.risk == pytest.approx([0], abs=1e-8)


def test_rows_do_not_depend_on_their_batch():
    rows, rule = np.random.default_rng(0).dirichlet(np.ones(3), (3000, 20)), sq.bio(BIO)
    together = hr.decode_sequences(rows, rule, loss=losses.Span(miss=3))
    alone = hr.decode_sequences(rows[-2:], rule, loss=losses.Span(miss=3))
    assert together.to_spans()[-2:] == alone.to_spans()
    assert together.risk[-2:].tolist() == alone.risk.tolist()


def test_the_regrets_of_spans_are_those_of_enumeration():
    given, risks = make_input("iob2", "chain")[0], all_risks("iob2", "chain", 0)[2]
    found = hr.explain_sequence(given, sq.bio(tags_of("iob2")), row=2, loss=losses.Span())
    for reason in found:
        symbol = tags_of("iob2").index(reason.symbol)
        other = min(risk for string, risk in risks.items() if string[reason.position] != symbol)
        assert reason.regret == pytest.approx(other - min(risks.values()))


def test_the_realised_loss():
    true, said = [["B-X", "I-X", "B-Y"], ["O"], []], [["B-X", "O", "B-Y"], ["B-Y"], []]
    assert losses.Span({"X": 5, "Y": 7}, 0.5)(true, said).tolist() == [5.5, 0.5, 0]


def test_scores_that_were_overwritten_give_no_probabilities():
    buffer = np.array([[[0.1, 0.9, 0.0]]])
    decision = hr.decode_sequences(buffer, sq.bio(BIO))
    buffer[:] = [0.9, 0.1, 0.0]
    with pytest.raises(hr.HieriskError, match="overwritten"):
        decision.to_spans()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: hr.decode_sequences(p, symbols=BIO, loss=losses.Span()), "tag scheme"),
        (lambda p: hr.decode_sequences(p, sq.bio(BIO), loss=losses.Span({"Y": 1})), "type 'X'"),
        (lambda p: hr.decode_sequences(p).to_spans(), "spans need tags"),
        (lambda p: hr.decode_sequences(p, symbols="abc").to_spans(), "'a' is not a tag"),
        (lambda p: hr.decode(p[0], loss=losses.Span()), "decode_sequences"),
        (lambda p: losses.Span(miss=[1, 2]), "one number"),
        (lambda p: sq.scheme(BIO, "iob"), "must be one of"),
        (lambda p: sq.scheme("iob1", BIO), "tags come first"),
        (lambda p: sq.scheme(BIO, "io"), "'B-X' is not"),
        (lambda p: sq.bio(["O", "PER"]), "types alone"),
        (lambda p: sq.scheme(["LABEL_0", "LABEL_1"], "io"), "'LABEL_0' is not"),
        (lambda p: hr.decode_sequences(sq.Joint({("I-X",): 1}), sq.bio(BIO)).to_spans(), "chance"),
        (lambda p: hr.decode_sequences(p, sq.bio(["B-X", "I_X", "I-X"])).to_spans(), "the same"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(hr.HieriskError, match=message):
        call(np.array([[[0.2, 0.5, 0.3]]]))
