"""Seeded small cases with awkward numbers, each judged against enumeration.

Coefficients run from 1 to 1e10, with bounds at or just beside a sum that some prediction reaches,
and costs from 1e-3 to 1e9. Rules are judged in fractions. A risk is a sum of literal losses, none
of them negative, so it is right to the last digits.
"""

from collections import Counter
from fractions import Fraction
from functools import partial
from itertools import product

import numpy as np

import hierisk as hr
from tests import cases, oracle

ROWS = 20
TOLERANCE = Fraction(1, 10**12)
"""Of a rule with fractions, as a share of the sizes of the terms that are on."""
ROUNDING = 1e-14
"""Of a risk, as a share of the largest loss that any prediction can have."""
LOSSES = ("hamming", "hamming", "h-loss", "matching", "ranking", "zero-one")
FAULTS = ("broken rule", "false proof", "not proven", "wrong risk", "refused")


def costs_of(rng, count):
    if rng.random() < 0.5:
        return rng.choice([1e-3, 1e-3, 0.01, 1, 1e6, 1e9], count).tolist()
    return (10 ** rng.uniform(-3, rng.choice([0, 9, 9]), count)).tolist()


def rule_of(rng, some_prediction):
    """Coefficients and two bounds. `some_prediction` is a 0/1 vector whose sum is near them."""
    count, style = len(some_prediction), rng.integers(4)
    if style == 0:
        sizes = np.round(10 ** rng.uniform(0, 10, count))
    elif style == 1:
        sizes = 10.0 ** rng.integers(3, 10) * rng.integers(0, 3, count) + rng.integers(1, 4, count)
    elif style == 2:
        sizes = (
            10.0 ** rng.integers(0, 8) * rng.integers(1, 4, count) + rng.integers(0, 4, count) / 100
        )
    else:
        sizes = 10 ** rng.uniform(0, 10, count)
    coefficients = sizes * rng.choice([1, 1, 1, 1, 1, -1, 0], count)
    near = coefficients @ some_prediction + rng.choice([0, 0, 1, -1]) * (0.01 if style == 2 else 1)
    return coefficients.tolist(), *[(None, near), (None, near), (near, None), (near, near)][
        rng.integers(4)
    ]


def meets(coefficients, least, most, on, lenient):
    """Exactly, or if `lenient` within the stated tolerance and a tenth of it for rounding."""
    terms = [Fraction(coefficients[place]) for place in on]
    is_whole = all(value % 1 == 0 for value in coefficients)
    slack = 0 if is_whole else TOLERANCE * sum(map(abs, terms)) * (11 if lenient else 9) / 10
    total = sum(terms)
    return (least is None or total + slack >= Fraction(least)) and (
        most is None or total - slack <= Fraction(most)
    )


def scores_of(rng, shape):
    scores = rng.random(shape)
    scores[::2] = rng.choice([0, 0.1, 0.5, 0.8, 0.9, 1, 1], scores[::2].shape)
    return scores


def posterior_and_risks(rng, name, parents, rule, valid):
    """A loss, a posterior, and the risk of each valid labeling in each row, and maybe of worse."""
    count, losses = len(parents), hr.losses
    costs, ones = costs_of(rng, count), [1] * count
    if name == "hamming":
        scores, on = scores_of(rng, (ROWS, count)), cases.as_matrix(valid, count)
        meant = np.array([oracle.as_meant(parents, row) for row in scores.tolist()])[:, None]
        return losses.Hamming(costs=costs), scores, np.where(on, 1 - meant, meant) @ costs
    if name == "zero-one":
        values = scores_of(rng, (ROWS, count))
        chances = np.array(
            [[p for _, p in oracle.chain_rule_joint(parents, t, rule)] for t in values.tolist()]
        )
        return losses.ZeroOne(), hr.Conditionals(values), 1 - chances
    prices = {"miss": ones, "false_alarm": ones}
    loss, literal = {
        "h-loss": (losses.HLoss, partial(oracle.h_loss, parents=parents, costs=costs, **prices)),
        "matching": (
            losses.Matching,
            partial(oracle.matching, between=oracle.distances(parents, costs), **prices),
        ),
        "ranking": (losses.Ranking, partial(oracle.ranking, costs=costs)),
    }[name]
    outcomes = [valid[index] for index in rng.integers(len(valid), size=4)]
    chances = cases.random_distributions(rng, ROWS, len(outcomes))
    opposites = [frozenset(range(count)) - truth for truth in outcomes if name == "ranking"]
    table = [[literal(truth, on) for on in valid + opposites] for truth in outcomes]
    return (
        loss(costs=costs),
        hr.Outcomes(cases.as_matrix(outcomes, count), chances),
        np.column_stack([chances @ table, np.full(ROWS, np.max(table))]),
    )


def on_a_hierarchy(rng):
    count = int(rng.integers(4, 8))
    parents, rule = cases.graph_of_kind(rng, rng.choice(list(cases.KINDS)), count)
    valid = oracle.valid_labelings(parents, rule)
    some = cases.as_matrix(valid, count)[rng.integers(len(valid))]
    linear = [rule_of(rng, some) for _ in range(rng.choice([0, 1, 1, 2]))]
    names = rng.choice(cases.CONSTRAINTS[:-1], rng.choice([0, 1, 1, 2]), replace=False)
    others = [cases.random_constraint(rng, name, count) for name in names]
    loss, posterior, risks = posterior_and_risks(rng, rng.choice(LOSSES), parents, rule, valid)
    rules = cases.constraints([*others, *(("Linear", *each) for each in linear)])
    fits = np.array([all(oracle.meets(parents, on, rule, each) for each in others) for on in valid])

    def decode():
        decision = hr.decode(posterior, cases.hierarchy(parents, rule), loss, rules, n_jobs=1)
        return decision, cases.as_sets(decision.labels)

    return decode, valid, fits, linear, risks


def on_sequences(rng):
    """A string is the set of its (position, symbol) cells."""
    length, width = int(rng.integers(2, 5)), int(rng.integers(2, 4))
    strings = np.array(list(product(range(width), repeat=length)))
    cells = strings + width * np.arange(length)
    some = np.isin(np.arange(length * width), cells[rng.integers(len(cells))])
    linear = [rule_of(rng, some) for _ in range(rng.integers(1, 3))]
    chances = cases.random_distributions(rng, ROWS * length, width).reshape(ROWS, length, width)
    weights = costs_of(rng, length)
    risks = (chances @ (1 - np.eye(width))).reshape(ROWS, -1)[:, cells] @ weights
    rules = [hr.sequences.Linear(np.reshape(c, (length, width)), *ends) for c, *ends in linear]

    def decode():
        loss = hr.losses.SymbolHamming(position_weights=weights)
        rule = rules[0] & rules[1] if rules[1:] else rules[0]
        decision = hr.decode_sequences(chances, rule, loss=loss, n_jobs=1)
        return decision, [
            frozenset(row) for row in (decision.labels + width * np.arange(length)).tolist()
        ]

    return (
        decode,
        [frozenset(row) for row in cells.tolist()],
        np.ones(len(cells), bool),
        linear,
        risks,
    )


def judge(seed):
    """Counts over the `ROWS` rows of one seeded setting: of each fault, and of what was tried."""
    rng = cases.seeded("awkward", seed)
    decode, valid, fits, linear, risks = (on_sequences if seed % 6 == 5 else on_a_hierarchy)(rng)
    surely, maybe = (
        fits & [all(meets(*each, on, lenient) for each in linear) for on in valid]
        for lenient in (False, True)
    )
    try:
        decision, chosen = decode()
    except hr.HieriskError as error:
        is_right = not surely.any() and "time limit" not in str(error)
        return Counter({"nothing allowed" if is_right else "refused": ROWS})
    places = np.array([valid.index(on) if on in valid else -1 for on in chosen])
    own, best = (
        risks[np.arange(ROWS), places],
        risks[:, np.flatnonzero(surely)].min(axis=1, initial=np.inf),
    )
    slack = 1e-9 * own + ROUNDING * risks.max(axis=1)
    counts = {
        "cases": ROWS,
        "searched": ROWS * ("branch and bound" in decision.method),
        "broken rule": ((places < 0) | ~maybe[places]).sum(),
        "false proof": (
            (decision.optimal & (own > best + slack)) | (decision.lower_bound > best + slack)
        ).sum(),
        "not proven": (~decision.optimal).sum(),
        "wrong risk": (np.abs(decision.risk - own) > slack).sum(),
    }
    return +Counter({name: int(count) for name, count in counts.items()})
