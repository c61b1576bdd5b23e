import pickle
import random
from itertools import product

import numpy as np
import pytest

import hierisk as hr
from hierisk.errors import HieriskError
from hierisk.sequences import Grammar
from hierisk.solvers.sequence.cky import best_parses

BRACKETS = "S -> '(' S ')' S | "


def random_rules(rng):
    def body():
        return rng.choices("SABab", k=rng.choice([0, 1, 1, 1, 2, 2, 3, 5]))

    return {head: [body() for _ in range(rng.randint(1, 4))] for head in "SAB"}


def language(rules, longest):
    """Apply every rule to the strings known so far, until none is new."""
    known = {"a": {"a"}, "b": {"b"}} | {head: set() for head in rules}
    while True:
        before = sum(map(len, known.values()))
        for head, bodies in rules.items():
            for body in bodies:
                made = {""}
                for item in body:
                    made = {x + y for x in made for y in known[item] if len(x + y) <= longest}
                known[head] |= made
        if sum(map(len, known.values())) == before:
            return known["S"]


def outputs(grammar, length, symbols):
    uniform = np.full((1, length, len(symbols)), 1 / len(symbols))
    decision = hr.decode_sequences(uniform, grammar, list(symbols), k=50)
    return ["".join(map(str, each.symbols)) for each in decision.k_best(0)]


def test_random_grammars_agree_with_enumeration():
    rng, floats, moved, refused = random.Random(0), np.random.default_rng(0), 0, 0
    for _ in range(120):
        rules = random_rules(rng)
        grammar, strings = Grammar(rules), language(rules, 5)
        for length in range(6):
            p = floats.dirichlet(np.ones(2), length)
            valid = [s for s in strings if len(s) == length]
            if not valid:
                refused += 1
                with pytest.raises(HieriskError, match="row 0"):
                    hr.decode_sequences(p[None], grammar, ["a", "b"])
                continue
            risk = {s: sum(1 - p[i, "ab".index(c)] for i, c in enumerate(s)) for s in valid}
            best = hr.decode_sequences(p[None], grammar, ["a", "b"], k=4).k_best(0)
            expected = pytest.approx(sorted(risk.values())[:4])
            assert [risk["".join(each.symbols)] for each in best] == expected, rules
            assert [each.risk for each in best] == expected
            moved += list(best[0].labels) != list(p.argmax(1))
    assert min(moved, refused) > 100


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ragged_rows_with_forbidden_symbols_and_ties(dtype):
    rng, floats, tied = random.Random(1), np.random.default_rng(1), 0
    starts = np.cumsum([0, 5, 0, 1, 4, 2, 5, 3])
    for _ in range(100):
        rules = random_rules(rng)
        strings = sorted(language(rules, 5))
        weights = floats.choice([-np.inf, -1, 1], (starts[-1], 2), p=[0.1, 0.3, 0.6]).astype(dtype)
        found = best_parses(weights, starts, Grammar(rules).compiled(("a", "b")))
        for row, own in enumerate(np.split(weights, starts[1:-1])):
            valid = [s for s in strings if len(s) == len(own)]
            values = [sum(own[i, "ab".index(c)] for i, c in enumerate(s)) for s in valid]
            best = max(values, default=-np.inf)
            assert found.value[row] == best
            if best > -np.inf:
                labels = found.labels[starts[row] : starts[row + 1]]
                assert "".join("ab"[each] for each in labels) == valid[values.index(best)]
                tied += values.count(best) > 1
    assert tied > 50


def test_brackets_are_counted_by_the_catalan_numbers():
    found = [outputs(Grammar(BRACKETS), length, "()") for length in (0, 2, 4, 6, 8)]
    assert [len(set(each)) for each in found] == [1, 1, 2, 5, 14]
    assert found[-1][0] == "(((())))"


@pytest.mark.parametrize(
    "rules",
    [
        "S -> 0 S 1 | ε",
        "# equal runs\n\nS ::= '0' T  # then the rest\n  | ''\nT→S \"1\"",
        "S->0 S' 1\nS ->\nS' -> S",
        {"S": "0 S 1 |"},
        {"S": ["0 S '1'", ""]},
        {"S": [(0, "S", "One"), ()], "One": [1]},
    ],
)
def test_spellings_of_one_grammar(rules):
    assert outputs(Grammar(rules), 4, (0, 1)) == ["0011"]


def test_quotes_make_any_text_a_terminal():
    grammar = Grammar(r"""S -> 'S' '|' "#" '\'' '->' '\n'""")
    assert outputs(grammar, 6, ["S", "|", "#", "'", "->", "\n"]) == ["S|#'->\n"]


def test_start_repr_and_pickle():
    grammar = Grammar("A -> a\nB -> A b | b b", start="B")
    assert outputs(grammar, 2, "ab") == ["ab", "bb"]
    assert outputs(pickle.loads(pickle.dumps(grammar)), 2, "ba") == ["bb", "ab"]
    assert repr(grammar) == "Grammar(3 rules, start='B')"


def test_conversion_is_linear_in_optional_parts_and_unit_chains():
    size = 2000
    rules = {"S": [list(range(size))], size: ["a", "b"]}
    grammar = Grammar(rules | {step: [[step + 1], []] for step in range(size)})
    assert len(grammar.compiled(("a", "b")).left) < 5 * size
    assert sorted(outputs(grammar, 2, "ab")) == list(map("".join, product("ab", repeat=2)))


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("S -> a\nS a", "line 2 .*expected"),
        ("| a", "line 1 .*expected"),
        ("'S' -> a", "line 1 .*expected"),
        ("S -> a\n\nA -> 'b", "line 3 .*never closed"),
        ("S -> a A -> b", "line 1 .*own line"),
        ("# nothing", "no rules"),
        ({"S": [[["a"]]]}, "rule for 'S'.*neither"),
        (["S -> a"], "text or a mapping"),
        ("S -> a\nS -> Rest", "line 2 .*symbol 'Rest'"),
    ],
)
def test_a_malformed_grammar_is_refused_with_its_place(rules, message):
    with pytest.raises(HieriskError, match=message):
        outputs(Grammar(rules), 1, "ab")


def test_the_start_needs_a_rule():
    with pytest.raises(HieriskError, match="no rule for the start symbol 'T'"):
        Grammar(BRACKETS, "T")


@pytest.mark.parametrize("variable", ["HIERISK_MAX_TABLE_CELLS", "HIERISK_MAX_GRAMMAR_LENGTH"])
def test_a_long_row_meets_a_limit(variable, monkeypatch):
    monkeypatch.setenv(variable, "20")
    with pytest.raises(HieriskError, match=variable):
        outputs(Grammar(BRACKETS), 22, "()")
