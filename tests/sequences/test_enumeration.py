"""Every rule, input form and loss, against the literal expected loss of every string."""

import re
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pytest

import hierisk as hr
from hierisk import losses
from hierisk import sequences as sq
from tests.sequences import oracle

K = 3
ROWS = 3
BIO = ("O", "B-X", "I-X", "B-Y", "I-Y")
BIOES = ("O", "B-X", "I-X", "E-X", "S-X")
BILOU = ("O", "B-X", "I-X", "L-X", "U-X")
MASK = [[False, True, True], [True, True, False], [False, False, True]]
LISTED = ["", "b", "ca", "bc", "abc", "cab", "bba", "ccc"]
LOADS = np.random.default_rng(0).integers(-3, 4, (2, 3, 3))
ENDS_IN_AB = [*((0, symbol, 0) for symbol in "abc"), (0, None, 1), (1, "a", 2), (2, "b", 3)]


class Case(NamedTuple):
    rule: Any
    symbols: Any
    allows: Any
    """A predicate on a list of symbols."""


def within_loads(string):
    totals = [sum(load[j, s] for j, s in enumerate(string)) for load in LOADS]
    return totals[0] <= 1 and -1 <= totals[1] <= 3


CASES = {
    "none": Case(None, (0, 1), lambda s: True),
    "even": Case(sq.parity(), (0, 1), lambda s: sum(s) % 2 == 0),
    "odd": Case(sq.parity(even=False), (0, 1), lambda s: sum(s) % 2 == 1),
    "checksum": Case(
        sq.checksum(4, (1, 3), remainder=2),
        (0, 1, 2),
        lambda s: (sum(s[::2]) + 3 * sum(s[1::2])) % 4 == 2,
    ),
    "luhn": Case(sq.luhn(), "0578", lambda s: oracle.luhn([int(digit) for digit in s])),
    "count": Case(sq.count(1, min=1, max=1), (0, 1), lambda s: sum(s) == 1),
    "at least": Case(sq.count(["a", "c"], min=2), "abc", lambda s: len(s) - s.count("b") >= 2),
    "bio": Case(sq.bio(), BIO, oracle.bio),
    "bioes": Case(sq.bioes(), BIOES, partial(oracle.closed_spans, last="E", single="S")),
    "bilou": Case(sq.bilou(), BILOU, partial(oracle.closed_spans, last="L", single="U")),
    "mask": Case(
        sq.transitions(MASK, start=[1, 1, 0], end=[0, 1, 1]),
        (0, 1, 2),
        lambda s: all(MASK[a][b] for a, b in pairwise(s)) and s[:1] != [2] and s[-1:] != [0],
    ),
    "regex": Case(sq.regex("(a|bc)*c?"), "abc", lambda s: re.fullmatch("(a|bc)*c?", "".join(s))),
    "grammar": Case(
        sq.Grammar("S -> 'a' S 'a' | 'b' S 'b' | 'a' | 'b' | ε"), "ab", lambda s: s == s[::-1]
    ),
    "dfa": Case(
        sq.Automaton({0: {0: 0, 1: 1}, 1: {0: 0}}), (0, 1), lambda s: (1, 1) not in pairwise(s)
    ),
    "nfa": Case(sq.Automaton(ENDS_IN_AB, accept=[3]), "abc", lambda s: s[-2:] == ["a", "b"]),
    "list": Case(sq.OneOf(LISTED), "abc", lambda s: "".join(s) in LISTED),
    "knapsack": Case(
        sq.Linear([3, 2, 2], min=2, max=4),
        (0, 1),
        lambda s: len(s) == 3 and 2 <= 3 * s[0] + 2 * s[1] + 2 * s[2] <= 4,
    ),
    "linear & linear": Case(
        sq.Linear(LOADS[0], max=1) & sq.Linear(LOADS[1], min=-1, max=3),
        (0, 1, 2),
        lambda s: len(s) == 3 and within_loads(s),
    ),
    "bio & count": Case(
        sq.bio() & sq.count("O", max=1), BIO, lambda s: oracle.bio(s) and s.count("O") <= 1
    ),
    "count & list": Case(
        sq.count("c", max=1) & sq.OneOf(LISTED),
        "abc",
        lambda s: "".join(s) in LISTED and s.count("c") <= 1,
    ),
    "several": Case(
        [sq.parity(), sq.count(0, max=2)], (0, 1), lambda s: sum(s) % 2 == 0 and s.count(0) <= 2
    ),
}
FORMS = ["array", "float32", "ragged", "ones", "ragged ones", "joint", "chain", "ragged chain"]
LOSSES = ["plain", "normalised", "weights", "costs", "everything", "zero-one"]
BY_MILP = ("knapsack", "linear & linear")


@cache
def make_input(form, width, lengths):
    """What the decoder is given, and each row's distribution over strings."""
    rng = np.random.default_rng([width, *lengths])
    shape = list if "ragged" in form else np.array
    if form == "joint":
        every = oracle.strings([width] * lengths[0])
        outcomes = [every[i] for i in rng.permutation(len(every))[: len(every) // 2 + 1]]
        chances = rng.dirichlet(np.full(len(outcomes), 0.5), len(lengths))
        tables = [dict(zip(outcomes, row, strict=True)) for row in chances]
        return (outcomes, chances), tables
    if "chain" in form:
        rows = [rng.normal(size=(length, width)) for length in lengths]
        links, (start, end) = rng.normal(size=(width, width)), rng.normal(size=(2, width))
        chain = sq.Chain(shape(rows), links, start=start, end=end)
        return chain, [oracle.chain(row, links, start, end) for row in rows]
    rows = [rng.dirichlet(np.ones(width), length) for length in lengths]
    given = shape([row[:, 1] for row in rows] if "ones" in form else rows)
    given = given.astype(np.float32) if form == "float32" else given
    return given, [oracle.independent(row) for row in rows]


def make_loss(name, width):
    """The library's loss and the literal one."""
    rng = np.random.default_rng(width)
    weights = {"position_weights": [0.5, 2.0, 0.0, 1.25]}
    costs = {"symbol_costs": rng.uniform(0, 3, (width, width)).tolist()}
    if name == "zero-one":
        return losses.ZeroOne(), oracle.zero_one
    if name in ("plain", "normalised"):
        options = {"normalize": name == "normalised"}
        return losses.Hamming(**options), partial(oracle.hamming, **options)
    options = {"weights": weights, "costs": costs}.get(name, weights | costs | {"normalize": True})
    return losses.SymbolHamming(**options), partial(oracle.hamming, **options)


@cache
def all_risks(form, width, lengths, loss_name):
    literal = make_loss(loss_name, width)[1]
    rows = zip(make_input(form, width, lengths)[1], lengths, strict=True)
    return [oracle.risks(distribution, [width] * n, literal) for distribution, n in rows]


def allowed(case, length):
    every = oracle.strings([len(case.symbols)] * length)
    return [string for string in every if case.allows([case.symbols[s] for s in string])]


def lengths_for(case, form):
    longest = 4 if len(case.symbols) == 2 else 3
    possible = [n for n in (2, 0, 4, 1, 3) if n <= longest and allowed(case, n)]
    return tuple(possible) if "ragged" in form else (max(possible),) * ROWS


def posterior_for(case, form, lengths):
    given = make_input(form, len(case.symbols), lengths)[0]
    if form != "joint":
        return given
    outcomes, chances = given
    return sq.Joint([[case.symbols[s] for s in outcome] for outcome in outcomes], chances)


@pytest.mark.parametrize("loss_name", LOSSES)
@pytest.mark.parametrize(
    ("name", "form"),
    [(n, f) for n in CASES for f in FORMS if "ones" not in f or len(CASES[n].symbols) == 2],
)
def test_the_best_outputs_are_those_of_enumeration(name, form, loss_name):
    case = CASES[name]
    width, lengths = len(case.symbols), lengths_for(case, form)
    posterior, loss = posterior_for(case, form, lengths), make_loss(loss_name, width)[0]
    decode = partial(hr.decode_sequences, posterior, case.rule, case.symbols, loss=loss)
    if name in (*BY_MILP, "grammar") and "chain" in form and loss_name == "zero-one":
        with pytest.raises(hr.HieriskError, match="0/1 loss of a Chain"):
            decode()
        return
    close = partial(pytest.approx, abs=1e-5 if form == "float32" else 1e-9)
    decision, ranked = decode(), decode(k=K)
    for row, risks in enumerate(all_risks(form, width, lengths, loss_name)):
        valid = {string: risks[string] for string in allowed(case, lengths[row])}
        best = sorted(valid.values())[:K]
        assert valid[tuple(decision.labels[row])] == close(best[0])
        assert decision.risk[row] == close(best[0])
        found = {tuple(candidate.labels): candidate.risk for candidate in ranked.k_best(row)}
        assert list(found.values()) == close(best)
        assert [valid[string] for string in found] == close(best)
    assumed = loss_name == "zero-one" and "chain" not in form and form != "joint"
    assert decision.optimal.tolist() == [not assumed] * len(lengths)
    assert (decision.lower_bound <= decision.risk).all()


@pytest.mark.parametrize("name", [name for name in CASES if name != "none"])
def test_every_rule_changes_some_answer(name):
    case, raised = CASES[name], []
    for form in ("array", "joint", "chain"):
        lengths = lengths_for(case, form)
        for risks in all_risks(form, len(case.symbols), lengths, "plain"):
            raised.append(min(risks, key=risks.get) not in allowed(case, lengths[0]))
    assert any(raised)


@pytest.mark.parametrize("loss_name", LOSSES)
@pytest.mark.parametrize("form", FORMS)
def test_the_risk_of_any_candidate(form, loss_name):
    case, rng = CASES["none" if "ones" in form else "regex"], np.random.default_rng(1)
    width, lengths = len(case.symbols), lengths_for(case, form)
    posterior, loss = posterior_for(case, form, lengths), make_loss(loss_name, width)[0]
    tables = all_risks(form, width, lengths, loss_name)
    for _ in range(5):
        guesses = [tuple(rng.integers(width, size=n).tolist()) for n in lengths]
        expected = [table[guess] for table, guess in zip(tables, guesses, strict=True)]
        for given in (guesses, [[case.symbols[s] for s in guess] for guess in guesses]):
            found = hr.sequence_risk(given, posterior, case.symbols, loss=loss)
            assert found == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", [name for name in CASES if hasattr(CASES[name].rule, "accepts")])
def test_automata_accept_and_count_what_the_predicate_does(name):
    case = CASES[name]
    for length in range(5):
        every, valid = oracle.strings([len(case.symbols)] * length), allowed(case, length)
        accepted = [
            s for s in every if case.rule.accepts([case.symbols[i] for i in s], case.symbols)
        ]
        assert accepted == valid
        assert case.rule.count(length, case.symbols) == len(valid)


@pytest.mark.parametrize("name", [name for name in CASES if name not in BY_MILP])
def test_ties_go_to_the_lowest_symbols_from_the_left(name):
    case = CASES[name]
    width = len(case.symbols)
    # Quarters add up exactly, so that ties are ties in floating point too.
    quarters = np.random.default_rng(2).multinomial(4, np.ones(width) / width, (40, 3))
    decision = hr.decode_sequences(quarters / 4, case.rule, case.symbols)
    valid = allowed(case, 3)
    first_best = [max(valid, key=lambda s, row=row: row[range(3), s].sum()) for row in quarters]
    assert list(map(tuple, decision.labels.tolist())) == first_best


@pytest.mark.parametrize("loss_name", ["plain", "normalised", "weights", "zero-one"])
@pytest.mark.parametrize("form", ["named", "unnamed", "chain"])
@pytest.mark.parametrize("ruled", [False, True])
def test_each_position_has_its_own_alphabet(ruled, form, loss_name):
    sizes, rng = (2, 4, 3), np.random.default_rng(3)
    named = [(7, 0), (1, 0, 5, 7), (5, 2, 1)]
    alphabets = [range(size) for size in sizes] if form == "unnamed" else named
    rows = [[rng.dirichlet(np.ones(size)) for size in sizes] for _ in range(6)]
    given = sq.Chain([[np.log(p) for p in row] for row in rows]) if form == "chain" else rows
    symbols, (loss, literal) = None if form == "unnamed" else named, make_loss(loss_name, 4)
    decision = hr.decode_sequences(given, sq.parity() if ruled else None, symbols, loss=loss, k=K)

    def spell(string):
        return [alphabet[s] for alphabet, s in zip(alphabets, string, strict=True)]

    for row, marginals in enumerate(rows):
        risks = oracle.risks(oracle.independent(marginals), sizes, literal)
        valid = {s: risk for s, risk in risks.items() if not ruled or sum(spell(s)) % 2 == 0}
        best, found = sorted(valid.values())[:K], decision.k_best(row)
        assert [candidate.risk for candidate in found] == pytest.approx(best)
        assert [valid[tuple(candidate.labels)] for candidate in found] == pytest.approx(best)
        assert decision.to_symbols()[row] == spell(decision.labels[row])
    again = hr.sequence_risk(decision.labels, given, symbols, loss=loss)
    assert again == pytest.approx(decision.risk)


def test_each_row_has_its_own_position_weights():
    rng, lengths = np.random.default_rng(4), (3, 0, 1, 4)
    rows = [rng.dirichlet(np.ones(2), n) for n in lengths]
    weights = [rng.uniform(0, 2, n) for n in lengths]
    loss = losses.SymbolHamming(position_weights=weights, normalize=True)
    decision = hr.decode_sequences(rows, sq.parity(), loss=loss)
    for row, own, risk in zip(rows, weights, decision.risk, strict=True):
        literal = partial(oracle.hamming, position_weights=own, normalize=True)
        risks = oracle.risks(oracle.independent(row), [2] * len(row), literal)
        assert risk == pytest.approx(min(r for s, r in risks.items() if sum(s) % 2 == 0))


@pytest.mark.parametrize("loss_name", ["everything", "zero-one"])
@pytest.mark.parametrize("form", ["array", "chain"])
@pytest.mark.parametrize("name", [name for name in CASES if name not in (*BY_MILP, "grammar")])
def test_each_regret_is_that_of_enumeration(name, form, loss_name):
    case = CASES[name]
    width, lengths = len(case.symbols), lengths_for(case, form)
    posterior, loss = posterior_for(case, form, lengths), make_loss(loss_name, width)[0]
    risks = all_risks(form, width, lengths, loss_name)[1]
    valid = {string: risks[string] for string in allowed(case, lengths[1])}

    def least(position, symbols):
        fitting = (r for string, r in valid.items() if case.symbols[string[position]] in symbols)
        return min(fitting, default=np.inf) - min(valid.values())

    for reason in hr.explain_sequence(posterior, case.rule, case.symbols, row=1, loss=loss):
        others = set(case.symbols) - {reason.symbol}
        assert reason.regret == pytest.approx(least(reason.position, others), abs=1e-9)
        assert reason.regret == pytest.approx(least(reason.position, [reason.instead]), abs=1e-9)
