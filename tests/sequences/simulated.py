"""Overconfident taggers, and counts of their spans. Nothing here uses hierisk."""

import numpy as np

from tests.sequences import oracle

TAGS = oracle.scheme_tags("iob2", ["LOC", "PER"])


def scored(truth, width, rng, signal=2.5, heat=3):
    """Logits that are `heat` times too sure, and too fond of the first symbol."""
    lean = 2 * np.eye(width)[0]
    return [
        heat * (signal * np.eye(width)[y] + rng.normal(size=(len(y), width))) + lean for y in truth
    ]


def sentences(rows, rng, name="iob2", signal=2.5):
    """Logits, true indices and true spans."""
    tags, truth, spans = oracle.scheme_tags(name, ["LOC", "PER"]), [], []
    for length in rng.integers(1, 9, rows).tolist():
        own, at = [], 0
        while at < length:
            end = min(length, at + int(rng.integers(1, 4)))
            if rng.random() < 0.35:
                own.append((at, end, ("LOC", "PER")[rng.integers(2)]))
            at = end + (name == "io")
        truth.append([tags.index(tag) for tag in oracle.spell(own, length, name)])
        spans.append(set(own))
    return scored(truth, len(tags), rng, signal), truth, spans


def codes(rows, rng, length=6):
    """Logits and true digits, of which the last is a Luhn check."""
    bodies = rng.integers(10, size=(rows, length - 1)).tolist()
    truth = [next([*b, d] for d in range(10) if oracle.luhn([*b, d])) for b in bodies]
    return np.array(scored(truth, 10, rng, signal=3.2)), truth


def spans_of(decision):
    return [{entity[:3] for entity in row} for row in decision.to_spans()]


def f1(true, said):
    hits = sum(len(t & s) for t, s in zip(true, said, strict=True))
    return 2 * hits / (sum(map(len, true)) + sum(map(len, said)))
