import pickle
import random
import re
from itertools import product

import numpy as np
import pytest

import hierisk as hr
from hierisk.errors import HieriskError
from hierisk.sequences import parity, regex

TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
ATOMS = ["a", "b", "1", ".", r"\d", r"\D", r"\w", "[ab]", "[^a]", "[a-b]", r"[b\d]", "()"]
REPEATS = ["*", "+", "?", "*?", "{2}", "{0}", "{1,2}", "{2,}", "{,2}", "{0,}"]


def random_pattern(rng, depth):
    if depth == 0:
        return rng.choice(ATOMS)
    one, other = (random_pattern(rng, rng.randrange(depth)) for _ in range(2))
    repeat = rng.choice(REPEATS)
    return rng.choice(
        [one + other, f"{one}|{other}", f"({one}){repeat}{other}", f"(?:{one}|{other}){repeat}"]
    )


def allowed(rule, length, symbols):
    return {each for each in product(symbols, repeat=length) if rule.accepts(each, symbols)}


def test_random_patterns_agree_with_python():
    rng, floats, moved = random.Random(0), np.random.default_rng(0), 0
    for _ in range(120):
        pattern = random_pattern(rng, 4)
        rule = regex(pattern)
        for length in range(5):
            valid = [s for s in product("ab1", repeat=length) if re.fullmatch(pattern, "".join(s))]
            assert rule.count(length, "ab1") == len(valid), pattern
            if not valid:
                continue
            p = floats.dirichlet(np.ones(3), length)
            risk = {s: sum(1 - p[i, "ab1".index(c)] for i, c in enumerate(s)) for s in valid}
            best = hr.decode_sequences(p[None], rule, list("ab1"), k=3).k_best(0)
            expected = pytest.approx(sorted(risk.values())[:3])
            assert [risk[tuple(each.symbols)] for each in best] == expected, pattern
            assert [each.risk for each in best] == expected
            moved += list(best[0].labels) != list(p.argmax(1))
    assert moved > 100


@pytest.mark.parametrize(
    "pattern",
    ["", "^a*$", "^a|-$", r"\.\^?", "[.^-]+", r"[]a]", r"[^]]\]", r"[a\-.]", "a a", r"\s\S", "]a"],
)
def test_special_characters_mean_what_they_do_in_python(pattern):
    symbols = "a.^-] "
    for length in range(4):
        valid = {s for s in product(symbols, repeat=length) if re.fullmatch(pattern, "".join(s))}
        assert allowed(regex(pattern), length, symbols) == valid


@pytest.mark.parametrize(
    "pattern",
    [
        "(O | B-PER I-PER* | B-LOC I-LOC*)*",
        "(<O>|<B-PER><I-PER>*|<B-LOC><I-LOC>*)*",
        "([O B-PER B-LOC] | B-PER I-PER +\n | [^O B-PER I-PER <I-LOC>] I-LOC{1,})*",
    ],
)
def test_named_symbols_spell_bio(pattern):
    def is_bio(tags):
        pairs = zip(("O", *tags), tags, strict=False)
        return all(tag[0] != "I" or last[2:] == tag[2:] for last, tag in pairs)

    assert allowed(regex(pattern), 4, TAGS) == set(filter(is_bio, product(TAGS, repeat=4)))


def test_numbers_match_their_text():
    assert allowed(regex("1(01)*"), 3, (0, 1)) == {(1, 0, 1)}
    assert allowed(regex("10 [1-2] 01"), 4, range(11)) == {(10, 1, 0, 1), (10, 2, 0, 1)}
    assert regex(r"\d").count(1, range(11)) == 10


def test_characters_mix_with_names():
    symbols = ["a", "b", "<pad>", "PRP$"]
    assert allowed(regex("ab<pad><PRP$>"), 4, symbols) == {tuple(symbols)}


def test_patterns_combine_and_pickle():
    rule = regex("1.*") & parity()
    assert rule.count(6) == pickle.loads(pickle.dumps(rule)).count(6) == 16


@pytest.mark.parametrize(
    ("pattern", "position", "cause"),
    [
        ("a(b", 1, "never closed"),
        ("ab)", 2, "closes no group"),
        ("a[b", 1, "never closed"),
        ("*a", 0, "must follow"),
        ("a*+", 2, "must follow"),
        ("a{2", 1, "expected"),
        ("a{3,2}", 1, "wrong order"),
        ("a{" + "9" * 30 + "}", 1, "expected"),
        (r"(a)\1", 3, "back-references"),
        ("a(?=b)", 1, "look-around"),
        ("(?<!a)b", 0, "look-around"),
        (r"a\b", 1, "not supported"),
        ("a\\", 1, "backslash"),
        ("a^b", 1, "at an end"),
        ("a$b", 2, "nothing may follow"),
        ("(" * 5000, 100, "nested"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_malformed_pattern_is_refused_with_its_position(pattern, position, cause):
    with pytest.raises(HieriskError, match=f"position {position} .*{cause}"):
        regex(pattern)


@pytest.mark.parametrize(
    ("pattern", "symbols", "message"),
    [
        ("abc", "ab", "position 2 .* symbol 'c'"),
        ("O B-PRE", TAGS, "position 2 .* symbol 'B-PRE' .did you mean 'B-PER'"),
        ("[B-X]", TAGS, "symbol 'B-X'"),
        ("<x>", "ab", "symbol 'x'"),
        ("(<|>)*", "<>", "position 1 .* for the character"),
        ("[b-a]", "ab", "neither a range"),
        ("[x-z]", "ab", "no symbol lies in"),
        (re.compile("a"), "ab", "must be text"),
    ],
)
def test_a_pattern_must_fit_its_symbols(pattern, symbols, message):
    with pytest.raises(HieriskError, match=message):
        regex(pattern, symbols)


def test_the_deepest_nesting_compiles():
    assert regex("(" * 100 + "a" + ")*" * 100).count(3, "ab") == 1


@pytest.mark.parametrize(
    "pattern", ["(a|b)*a(a|b){30}", "(a{1000}){1000}", "(){999999999999}", "(a?){5000}"]
)
def test_a_huge_automaton_meets_a_limit(pattern, monkeypatch):
    monkeypatch.setenv("HIERISK_MAX_AUTOMATON_STATES", "10000")
    monkeypatch.setenv("HIERISK_MAX_AUTOMATON_ARCS", "100000")
    with pytest.raises(HieriskError, match="HIERISK_MAX_AUTOMATON"):
        regex(pattern).count(1, "ab")
