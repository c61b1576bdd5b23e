"""Plain predicates and literal losses on tuples of symbol indices. Nothing here uses hierisk."""

import math
import re
from itertools import pairwise, product


def strings(sizes):
    return list(product(*map(range, sizes)))


def luhn(digits):
    doubled = (0, 2, 4, 6, 8, 1, 3, 5, 7, 9)
    return (sum(digits[::-1][::2]) + sum(doubled[d] for d in digits[::-1][1::2])) % 10 == 0


def isbn10(digits):
    total = sum(place * digit for place, digit in enumerate(digits, 1))
    return len(digits) == 10 and 10 not in digits[:9] and total % 11 == 0


def isbn13(digits):
    return len(digits) == 13 and (sum(digits[::2]) + 3 * sum(digits[1::2])) % 10 == 0


def bio(tags):
    return all(
        not tag.startswith("I") or before[1:] == tag[1:] for before, tag in pairwise(["O", *tags])
    )


def closed_spans(tags, last, single):
    """BIOES with `last` E and `single` S; BILOU with L and U."""
    pattern = rf"(?:O |{single}-\w+ |B-(\w+) (?:I-\1 )*{last}-\1 )*"
    return re.fullmatch(pattern, "".join(f"{tag} " for tag in tags)) is not None


def independent(row):
    """The distribution over strings whose positions are independent with these marginals."""
    return {
        string: math.prod(float(position[s]) for position, s in zip(row, string, strict=True))
        for string in strings(map(len, row))
    }


def chain(emissions, transitions, start, end):
    scores = {
        string: sum(float(position[s]) for position, s in zip(emissions, string, strict=True))
        + sum(transitions[a][b] for a, b in pairwise(string))
        + (start[string[0]] + end[string[-1]] if string else 0)
        for string in strings(map(len, emissions))
    }
    peak = max(scores.values())
    weights = {string: math.exp(score - peak) for string, score in scores.items()}
    total = sum(weights.values())
    return {string: weight / total for string, weight in weights.items()}


def marginals(distribution, sizes):
    table = [[0.0] * size for size in sizes]
    for string, chance in distribution.items():
        for position, symbol in enumerate(string):
            table[position][symbol] += chance
    return table


def hamming(truth, guess, position_weights=None, symbol_costs=None, normalize=False):
    weights = [1] * len(truth) if position_weights is None else position_weights[: len(truth)]
    loss = sum(
        weight * (true != said if symbol_costs is None else symbol_costs[true][said])
        for weight, true, said in zip(weights, truth, guess, strict=True)
    )
    return loss / sum(weights) if normalize and loss else loss


def zero_one(truth, guess):
    return truth != guess


def risks(distribution, sizes, loss):
    """The expected loss of every string."""
    return {
        guess: sum(chance * loss(truth, guess) for truth, chance in distribution.items())
        for guess in strings(sizes)
    }


SCHEME_LETTERS = {
    "iob1": "BI",
    "iob2": "BI",
    "ioe1": "IE",
    "ioe2": "IE",
    "bioes": "BIES",
    "bilou": "BILU",
    "bmes": "BMES",
    "io": "I",
}


def scheme_tags(name, types):
    return ["O", *(f"{letter}-{kind}" for kind in types for letter in SCHEME_LETTERS[name])]


def span_sets(length, types, start=0):
    """Every set of disjoint (start, end, type)."""
    if start == length:
        return [()]
    opening = [(start, end, kind) for end in range(start + 1, length + 1) for kind in types]
    return span_sets(length, types, start + 1) + [
        (span, *rest) for span in opening for rest in span_sets(length, types, span[1])
    ]


def spell(spans, length, name):
    """The tags that a scheme gives these spans, or None if it cannot write them."""
    tags = ["O"] * length
    for start, end, kind in spans:
        after_like = any(other[1:] == (start, kind) for other in spans)
        before_like = any((other[0], other[2]) == (end, kind) for other in spans)
        if name == "io" and after_like:
            return None
        letters = ["M" if name == "bmes" else "I"] * (end - start)
        if name == "iob2" or (name == "iob1" and after_like):
            letters[0] = "B"
        if name == "ioe2" or (name == "ioe1" and before_like):
            letters[-1] = "E"
        if name in ("bioes", "bilou", "bmes"):
            first, _, last, single = SCHEME_LETTERS[name]
            letters = [first, *letters[1:-1], last] if len(letters) > 1 else [single]
        tags[start:end] = [f"{letter}-{kind}" for letter in letters]
    return tags


def taggings(length, tags, name):
    """Each well-formed string of indices into `tags`, with its set of spans."""
    types = sorted({tag[2:] for tag in tags if tag[1:2] == "-"})
    spelt = ((spell(spans, length, name), spans) for spans in span_sets(length, types))
    return {
        tuple(map(tags.index, written)): frozenset(spans)
        for written, spans in spelt
        if written is not None and set(written) <= set(tags)
    }


def conditioned(distribution, possible):
    total = sum(distribution.get(string, 0) for string in possible)
    return {string: distribution.get(string, 0) / total for string in possible}


def span_loss(true, said, miss, false_alarm):
    return sum(miss[s[2]] for s in true - said) + sum(false_alarm[s[2]] for s in said - true)
