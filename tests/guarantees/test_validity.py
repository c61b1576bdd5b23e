"""Guarantees hold in finite samples, and would not without their correction."""

import math
from contextlib import suppress
from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from scipy import sparse, stats

import hierisk as hr
from hierisk.guarantees import AllCorrect, AllFound, Precision, Recall, SelectiveAccuracy
from hierisk.guarantees.bounds import Bound, Sums
from hierisk.guarantees.curves import GRID
from hierisk.posterior.kinds import select_rows
from tests import cases, oracle
from tests.guarantees.worlds import PETS, drawn, measures, pets

IN_EXPECTATION = [Recall, AllCorrect, AllFound]

pytestmark = pytest.mark.filterwarnings("ignore::hierisk.HieriskWarning")


@pytest.fixture
def uncorrected(monkeypatch):
    def passes(_, level, seen, foreseen=None):
        return (seen.w > 0) & (seen.wl <= (1 - level) * seen.w + 1e-9)

    def remove():
        monkeypatch.setattr(Bound, "passes", passes)
        monkeypatch.setattr(Bound, "rows_needed", lambda *_: 1)

    return remove


@pytest.fixture(autouse=True)
def few_prices(monkeypatch):
    monkeypatch.setattr("hierisk.guarantees.thresholds.LEVELS", [])


def left_out(decoder, posterior, truth, costs=None):
    """Each row's measure, under the decoder that the others certify; NaN if they refuse.

    Control in expectation bounds the mean of this on any rows whatever, so no slack is due.
    """
    rows, found = np.arange(len(truth)), []
    for row in rows:
        try:
            fitted = decoder.fit(select_rows(posterior, rows[rows != row]), truth[rows != row])
        except hr.HieriskError:
            found.append(np.nan)
            continue
        labels = fitted.decode(select_rows(posterior, rows[[row]])).labels
        assert decoder.h.is_valid(labels).all()
        found += list(measures(type(decoder.guarantee), truth[[row]], labels, costs))
    return np.array(found)


@pytest.mark.parametrize("kind", IN_EXPECTATION)
def test_a_left_out_row_meets_the_level_only_with_the_correction(kind, uncorrected):
    samples = [pets(15, seed, noise=1.5) for seed in range(4)]
    decoder = hr.Decoder(PETS, guarantee=kind(0.85, None))
    assert min(np.nan_to_num(left_out(decoder, *rows), nan=1).mean() for rows in samples) >= 0.85
    uncorrected()
    if kind.all_or_nothing:  # a loss that moves in small steps overfits too little to show here
        assert np.nanmean([left_out(decoder, *rows) for rows in samples]) < 0.85


@pytest.mark.parametrize("shape", ["tree", "and-dag", "or-dag"])
@pytest.mark.parametrize("name", ["marginals of outcomes", "conditionals", "softmax", "outcomes"])
def test_every_posterior_and_hierarchy_with_costs(shape, name):
    rng = cases.seeded(shape, name)
    parents, rule = cases.graph_of_kind(rng, shape, 6)
    container = sparse.csr_array if rng.random() < 0.5 else np.asarray
    posterior, joints = cases.random_posterior(rng, name, parents, rule, 14, container)
    truth, costs = drawn(rng, joints, 6), rng.permutation([0, 0.5, 1, 1, 2, 7])
    answered = 0
    for kind in IN_EXPECTATION:
        decoder = hr.Decoder(cases.hierarchy(parents, rule), guarantee=kind(0.6, None, costs=costs))
        found = left_out(decoder, posterior, truth, costs)
        counts = (truth @ costs > 0) | (kind is AllCorrect)
        assert np.nansum(1 - found) <= 0.4 * counts.sum() + 1e-9
        answered += np.isfinite(found[counts]).all()
    assert answered >= 2


@pytest.mark.parametrize("kind", IN_EXPECTATION)
def test_a_family_that_is_not_nested(kind):
    scores, truth = pets(30, seed=3)
    rule = hr.constraints.Size(max=5) if kind.wants_more else hr.constraints.SinglePath()
    found = left_out(hr.Decoder(PETS, constraints=rule, guarantee=kind(0.6, None)), scores, truth)
    assert 0.6 <= found.mean() < 1


def worst(decoder, scores, truth):
    """The measure on a whole population; of several promises, the lowest."""
    guarantee, labels = decoder.guarantee, decoder.decode(scores).labels
    assert PETS.is_valid(labels).all()
    whole = truth if guarantee.wants_more else labels
    if guarantee.average == "micro":
        return (truth & labels).sum() / whole.sum()
    columns = [slice(None)]
    if guarantee.average == "each":
        promised = (
            decoder.guarantee_.to_frame().with_row_index().filter(pl.col("promise") != "none")
        )
        columns = promised.group_by(pl.coalesce("pool", "label")).agg("index")["index"].to_list()
    return min(np.nanmean(measures(type(guarantee), truth[:, at], labels[:, at])) for at in columns)


@pytest.mark.parametrize(
    "guarantee",
    [
        *(kind(0.85, 0.9) for kind in (*IN_EXPECTATION, Precision, SelectiveAccuracy)),
        *(kind(0.8, 0.9, average=how) for kind in (Recall, Precision) for how in ("micro", "each")),
    ],
    ids=repr,
)
def test_the_confidence_holds_with_few_rows_only_with_the_correction(guarantee, uncorrected):
    """The rows are drawn from a population, on which the true level is known."""
    scores, truth = pets(400, noise=1.5 if guarantee.wants_more else 0.8, empty=0.3)
    decoder, rng = hr.Decoder(PETS, guarantee=guarantee), np.random.default_rng(0)

    def short(draws):
        found = []
        for at in rng.integers(400, size=(draws, 200)):
            with suppress(hr.HieriskError):
                found.append(worst(decoder.fit(scores[at], truth[at]), scores, truth))
        assert len(found) > draws / 2
        return sum(each < guarantee.level for each in found)

    assert short(50) <= stats.binom.ppf(0.99, 50, 0.1)
    uncorrected()
    assert short(40) > stats.binom.ppf(0.99, 40, 0.1)


def test_each_label_of_a_left_out_row_is_found_only_with_the_correction(uncorrected):
    scores, truth = pets(30, noise=1.5)
    decoder, rows = hr.Decoder(PETS, guarantee=Recall(0.7, average="each")), np.arange(30)

    def recalls():
        fits = (decoder.fit(scores[rows != row], truth[rows != row]) for row in rows)
        labels = np.vstack([fit.decode(scores[[row]]).labels for row, fit in enumerate(fits)])
        return (labels & truth).sum(axis=0) / truth.sum(axis=0)

    assert recalls().min() >= 0.7
    uncorrected()
    assert recalls().min() < 0.7


@pytest.mark.parametrize(
    "guarantee",
    [Recall(0.8, average="micro"), Precision(0.75, None), SelectiveAccuracy(0.7, None)],
    ids=repr,
)
def test_a_ratio_holds_in_expectation(guarantee):
    scores, truth = pets(400, noise=0.7, empty=0.3)
    decoder, draws = hr.Decoder(PETS, guarantee=guarantee), np.random.default_rng(0).integers
    fits = (decoder.fit(scores[at], truth[at]) for at in draws(400, size=(30, 200)))
    assert 0 <= np.mean([worst(fit, scores, truth) for fit in fits]) - guarantee.level < 0.2


@pytest.mark.parametrize("rule", [(), hr.constraints.Size(max=5)], ids=["nested", "constrained"])
def test_short_lists_hold_or_are_not_certified(rule):
    """An eighth of the true classes have no score, so no threshold on scores reaches 90%."""
    rng, rows = np.random.default_rng(0), np.arange(400)
    true, truth, scores = rng.integers(20, size=400), np.zeros((400, 20), bool), np.zeros((400, 20))
    truth[rows, true], scores[rows, (true + 1) % 20] = True, rng.uniform(0.1, 0.5, 400)
    scores[rows, true] = rng.uniform(0.3, 0.9, 400) * (rows >= 50)
    decoder, found = hr.Decoder(None, constraints=rule, guarantee=AllFound(0.9)), []
    for at in rng.integers(400, size=(15 if rule else 80, 100)):
        with suppress(hr.HieriskError):
            labels = decoder.fit(sparse.csr_array(scores[at]), truth[at]).decode(
                sparse.csr_array(scores)
            )
            found.append(labels.labels[rows, true].mean())
    assert not found if rule else len(found) == 80
    assert rule or np.mean(found) >= 0.9 - 2 * stats.sem(found)


def test_a_level_that_chance_alone_would_refuse_is_certified_with_empty_answers():
    """The surest label is wrong in 11% of rows. Refusing the unlucky would leave those at 89%."""
    scores, truth = np.tile([0.9, 0.1], (100, 1)), np.c_[np.arange(100) >= 11, np.arange(100) < 11]
    decoder, draws = hr.Decoder(guarantee=AllCorrect(0.9)), np.random.default_rng(0).integers
    fits = (decoder.fit(scores[at], truth[at]) for at in draws(100, size=(30, 100)))
    found = [measures(AllCorrect, truth, fit.decode(scores).labels).mean() for fit in fits]
    assert set(found) == {0.89, 1}
    assert np.mean(found) > 0.9


@pytest.mark.parametrize("kind", IN_EXPECTATION)
@pytest.mark.parametrize("decimals", [1, 9])
def test_the_threshold_is_the_boldest_that_passes(kind, decimals):
    scores, truth = pets(60, seed=decimals)
    scores = hr.make_coherent(scores.round(decimals), PETS, "max")
    decoder = hr.Decoder(PETS, guarantee=kind(0.8, None)).fit(scores, truth)
    worst, passed = np.zeros(60), None
    levels = scores / (1 + scores.sum(axis=1, keepdims=True)) if kind is Recall else scores
    levels = levels.round(12)
    for threshold in np.unique([0, *levels.ravel()])[:: 1 if kind.wants_more else -1]:
        worst = np.maximum(worst, 1 - measures(kind, truth, levels > threshold))
        if (worst.sum() + 1) / 61 > 0.2:
            break
        passed = levels > threshold
    for given in (scores, scores.astype(np.float32), sparse.csr_array(scores)):
        assert cases.as_sets(decoder.decode(given).labels) == cases.as_sets(passed)


@pytest.mark.parametrize("shape", ["tree", "and-dag", "or-dag"])
@pytest.mark.parametrize("constraint", cases.CONSTRAINTS)
def test_constrained_answers_are_allowed_and_heaviest(shape, constraint):
    for attempt in range(20):
        rng = cases.seeded(shape, constraint, attempt)
        parents, rule = cases.graph_of_kind(rng, shape, 5)
        described = [cases.random_constraint(rng, constraint, 5)]
        allowed = oracle.allowed_labelings(parents, rule, described)
        posterior, joints = cases.random_posterior(rng, "outcomes", parents, rule, 20)
        costs, h = rng.uniform(0.5, 2, 5), cases.hierarchy(parents, rule)
        try:
            decoder = hr.Decoder(
                h, constraints=cases.constraints(described), guarantee=Recall(0.2, costs=costs)
            ).fit(posterior, drawn(rng, joints, 5))
        except hr.HieriskError:
            continue
        decision, threshold = decoder.decode(posterior), decoder.guarantee_.threshold
        for on, joint in zip(cases.as_sets(decision.labels), joints, strict=True):
            assert on in allowed
            if constraint not in ("Require", "Forbid") and threshold in GRID:
                weights = costs * (np.array(oracle.marginals(joint, 5)) - threshold)
                best = max(weights[list(other)].sum() for other in allowed)
                assert weights[list(on)].sum() == pytest.approx(best, abs=1e-5)
        return
    pytest.fail("no case could be certified")


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_softmax_stops_where_specificity_is_no_longer_worth_its_risk(container):
    h = hr.Hierarchy.from_paths(["a/x/1", "a/x/2", "a/x/3", "a/y", "b/only", "c"])
    rng, lineages = np.random.default_rng(0), h.encode(h.leaves)
    chances = rng.dirichlet(np.full(6, 0.3), 200)
    posterior = hr.Softmax(container(chances), h.leaves)
    y = [rng.choice(h.leaves, p=row) for row in chances]
    decoder = hr.Decoder(h, guarantee=AllCorrect(0.85)).fit(posterior, y)
    price = 1 / decoder.guarantee_.threshold - 1
    gains = 1 - np.log(lineages.sum(axis=0)) / np.log(6) + 0.01 * h.graph.depths
    answers = cases.as_sets(decoder.decode(posterior).labels)
    for on, row in zip(answers, chances, strict=True):
        marginals = row @ lineages
        path = lineages[(lineages @ (marginals > 0.5) + row / 2).argmax()]
        values = price * gains - (1 - marginals)
        reached = values[max(on, key=h.graph.depths.__getitem__)] if on else 0
        assert on <= cases.as_set(path)
        assert reached == pytest.approx(max(0, values[path].max()), abs=1e-6)
    assert set(map(len, answers)) == {0, 1, 2, 3}


@pytest.mark.parametrize("rows", [1, 22, 100, 700])
@pytest.mark.parametrize("level", [0.5, 0.9, 0.99])
def test_the_bounds_agree_with_the_published_p_values(rows, level):
    rate = 1 - level

    def p_value(total, binary):
        tail = stats.binom.cdf(math.ceil(total), rows, rate)
        mean = min(total / rows, rate)
        hoeffding = math.exp(-rows * stats.entropy([mean, 1 - mean], [rate, level]))
        return tail if binary else min(hoeffding, math.e * tail)

    exact = (1 - Fraction(str(level))) * (rows + 1) - 1
    for total in np.linspace(0, rows, min(4 * rows, 350) + 1):
        sums = Sums(rows, total)
        assert Bound(True, None).passes(level, sums) == (total <= exact)
        for binary in (True, False):
            assert Bound(binary, 0.1).passes(level, sums) == (p_value(total, binary) <= 0.1)


@pytest.mark.parametrize("kind", [Recall, Precision])
def test_rows_that_fit_the_map_do_not_certify(monkeypatch, kind):
    from hierisk.decoding import certifying

    scores, truth = pets(300)
    seen, learn, certify = {}, certifying.learn, certifying.certify

    def learning(evidence, n_jobs):
        seen["map"] = cases.as_sets(evidence.truth.labels)
        return learn(evidence, n_jobs)

    def testing(problem, family, sample):
        seen["certificate"] = cases.as_sets(sample.truth.labels[np.flatnonzero(sample.weights)])
        return certify(problem, family, sample)

    monkeypatch.setattr(certifying, "learn", learning)
    monkeypatch.setattr(certifying, "certify", testing)
    # Nine more labels spell out each row's number.
    bits = (np.arange(300)[:, None] >> np.arange(9) & 1).astype(bool)
    scores, truth = np.hstack([scores, 0.2 + 0.6 * bits]), np.hstack([truth, bits])
    decoder = hr.Decoder(guarantee=kind(0.8)).fit(scores, truth)
    assert (len(seen["map"]), decoder.guarantee_.rows) == (100, 200)
    assert len({*seen["map"], *seen["certificate"]}) == 300


def test_a_guarantee_holds_in_the_hard_group_only_if_it_is_named():
    def both(seed, rows):
        easy, hard = pets(3 * rows, seed, noise=0.5), pets(rows, seed + 1, noise=2)
        return *map(np.vstack, zip(easy, hard, strict=True)), np.repeat([1, 1, 1, 2], rows)

    (scores, truth, groups), (new, new_truth, new_groups) = both(0, 300), both(2, 1000)
    decoder = hr.Decoder(PETS, guarantee=AllCorrect(0.85, 0.95))
    pooled = measures(AllCorrect, new_truth, decoder.fit(scores, truth).decode(new).labels)
    assert pooled[new_groups == 2].mean() < 0.8
    fitted = decoder.fit(scores, truth, groups=groups)
    named = fitted.decode(new, groups=new_groups).labels
    with pytest.warns(hr.HieriskWarning, match="safest group's threshold"):
        unnamed = fitted.decode(new).labels
    assert (unnamed <= named).all()
    assert unnamed.sum() < named.sum()
    for group in (1, 2):
        assert 0.85 <= measures(AllCorrect, new_truth, named)[new_groups == group].mean() < 0.95


def test_groups_share_the_chance_of_failing():
    scores, truth = pets(44)
    decoder = hr.Decoder(PETS, guarantee=AllFound(0.9, 0.9))
    decoder.fit(scores[:22], truth[:22])
    with pytest.raises(hr.HieriskError, match="29 held-out rows in the group 'a', and has 22"):
        decoder.fit(scores, truth, groups=["a", "b"] * 22)
