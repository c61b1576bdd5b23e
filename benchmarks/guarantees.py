"""Whether guarantees hold on real scores, and what they cost beside MAPIE and climbing."""

import gzip
import warnings
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from common import data_folder, options, publish, table
from scipy import sparse, special

import hierisk as hr
from hierisk.calibration import learn, read_evidence
from hierisk.decoding.certifying import try_thresholds
from hierisk.decoding.fitted import Fitted
from hierisk.guarantees import AllCorrect, AllFound, Precision, Recall
from hierisk.guarantees.bounds import Bound
from hierisk.guarantees.family import Family
from hierisk.inputs.truth import BoundTruth
from hierisk.posterior.kinds import select_rows

KINDS = (Recall, Precision, AllCorrect, AllFound)
# Where scores are truncated, few rows have a score for every true label.
LEVELS = {
    "eisen_FUN": (0.7, 0.6, 0.8, 0.8),
    "eisen_GO": (0.7, 0.7, 0.8, 0.15),
    "cifar100": (0.9, 0.9, 0.9, 0.9),
    "20news": (0.95, 0.95, 0.95, 0.95),
    "goretriever_mf": (0.7, 0.8, 0.8, 0.3),
    "human": (0.6, 0.5, 0.8, 0.1),
}
# MAPIE counts an empty row as wrong, and certifies nothing on eisen_FUN at a high precision.
MAPIE_PRECISION = {"eisen_FUN": 0.3, "eisen_GO": 0.7}
CONFIDENCE, FEW = 0.9, 100


@dataclass
class Task:
    posterior: object
    truth: sparse.csr_array
    h: hr.Hierarchy

    def __len__(self):
        return self.truth.shape[0]

    def take(self, rows):
        return Task(select_rows(self.posterior, rows), self.truth[rows], self.h)

    def split(self, seed, first):
        order = np.random.default_rng(seed).permutation(len(self))
        return self.take(order[:first]), self.take(order[first:])


def from_files(scores, truth, h):
    ids, y = hr.read_labels(truth, h, unknown="drop")
    scored, values = hr.read_scores(scores, h, unknown="drop")
    _, ours, theirs = np.intersect1d(scored, ids, return_indices=True)
    return Task(values[ours], y[theirs], h)


def from_softmax(probabilities, classes, true, h):
    return Task(hr.Softmax(probabilities, classes), h.encode(classes, sparse=True)[true], h)


@cache
def load(name):
    data = data_folder()
    if name.startswith("eisen"):
        files = (next(data.glob(f"scores/{name}.{x}.*")) for x in ("scores", "truth", "hierarchy"))
        return from_files(next(files), next(files), hr.read_hierarchy(next(files)))
    if name == "cifar100":
        logits, true = (np.load(data / name / f"resnet20.{x}.npy") for x in ("logits", "truth"))
        classes = (data / name / "classes.txt").read_text().split()
        h = hr.read_hierarchy(data / name / "hierarchy.csv")
        return from_softmax(special.softmax(logits.astype(float), axis=1), classes, true, h)
    if name == "20news":
        classes = (data / "softmax/classes.txt").read_text().split()
        true = np.load(data / "softmax/20news_test_set_original_labels.npy")
        with gzip.open(data / "softmax/20news_test_set_pyx.npy.gz") as file:
            return from_softmax(np.load(file), classes, true, hr.Hierarchy.from_paths(classes, "."))
    namespace, scores = (
        (None, "neighbours") if name == "human" else ("molecular_function", "scores")
    )
    h = hr.read_hierarchy(data / "hierarchies/go-basic-2021-12-15.obo.gz", namespace=namespace)
    return from_files(*(data / f"proteins/{name}.{x}.tsv.gz" for x in (scores, "truth")), h)


def measure(kind, hits, predicted, true):
    """Of each row, from its counts of labels; written out apart from the library."""
    whole = true if kind in (Recall, AllFound) else predicted
    if kind in (AllCorrect, AllFound):
        return (hits == whole).astype(float)
    return np.where(whole > 0, hits / np.maximum(whole, 1), 1)


def achieved(kind, truth, labels):
    labels = sparse.csr_array(labels)
    return measure(kind, *(m.sum(axis=1) for m in (truth.multiply(labels), labels, truth))).mean()


class Pool:
    """Rows under one fixed map, with all that a split needs worked out once."""

    def __init__(self, task, guarantee):
        problem = hr.Decoder(task.h, n_jobs=1)._prepared.query(task.posterior).problem
        family = Family(guarantee, task.h, problem.context.space)
        steps = try_thresholds(problem, family, BoundTruth.complete(task.truth, task.h))
        self.steps = replace(steps, levels=steps.levels[:, :0])  # these only give the sizes
        levels = sparse.coo_array(family.levels(problem.posterior))
        order = np.argsort(-levels.data)
        self.rows, self.below = levels.row[order], -levels.data[order].astype(float)
        self.is_true = task.truth[self.rows, levels.col[order]]
        self.true, self.guarantee = task.truth.sum(axis=1), guarantee

    def threshold(self, held_out):
        curve, guarantee = self.steps.curve(1.0 * held_out), self.guarantee
        at = curve.boldest(Bound.of(guarantee).allowance(guarantee.level, held_out.sum()))
        return None if at < 0 else curve.thresholds[at]

    def measures(self, threshold):
        on, count = slice(np.searchsorted(self.below, -threshold)), len(self.true)
        hits, predicted = (np.bincount(self.rows[on], w, count) for w in (self.is_true[on], None))
        return measure(type(self.guarantee), hits, predicted, self.true)


def over_splits(pool, size, splits):
    """The mean on the other rows and on the whole pool, in each split that is not refused."""
    means = []
    for seed in range(splits):
        held_out = np.random.default_rng(seed).permutation(len(pool.true)) < size
        if (threshold := pool.threshold(held_out)) is not None:
            values = pool.measures(threshold)
            means.append((values[~held_out].mean(), values.mean()))
    return np.reshape(means, (-1, 2)).T


def with_error(values):
    error = np.std(values, ddof=1) / np.sqrt(len(values)) if len(values) > 1 else np.nan
    return f"{np.mean(values):.4f} ± {error:.4f}"


def summary(pool, size, splits):
    others, whole = over_splits(pool, size, splits)
    level, refused = pool.guarantee.level, splits - len(others)
    note = f" ({refused} refused)" if refused else ""
    if pool.guarantee.confidence is None:
        return with_error(others) + note
    return f"{others.mean():.3f}; {(whole < level).sum() / splits:.1%} short{note}"


def check_shortcut(task, pool):
    """The public `fit` must find the threshold that the shortcut does."""
    held_out = np.random.default_rng(0).permutation(len(task)) < FEW
    rows, guarantee = task.take(np.flatnonzero(held_out)), replace(pool.guarantee, calibrate=False)
    try:
        decoder = hr.Decoder(task.h, guarantee=guarantee, n_jobs=1).fit(rows.posterior, rows.truth)
    except hr.HieriskError:  # out of reach, or of no use
        return
    assert decoder.guarantee_.threshold == pool.threshold(held_out), guarantee


def validity(name, splits):
    for_map, rest = load(name).split(0, len(load(name)) // 5)
    evidence = replace(read_evidence(for_map.posterior, for_map.truth, rest.h), is_complete=True)
    fitted = Fitted(learn(evidence, 1).calibration, None)
    task = replace(rest, posterior=fitted.posterior(rest.posterior, 1))
    for kind, level in zip(KINDS, LEVELS[name], strict=True):
        row = {"Scores": name, "Guarantee": f"{kind.__name__} {level}"}
        for confidence, how in ((None, "In expectation"), (CONFIDENCE, "With confidence")):
            pool = Pool(task, kind(level, confidence))
            check_shortcut(task, pool)
            for size, rows in ((len(task) // 2, "half"), (FEW, f"{FEW} rows")):
                row[f"{how}, {rows}"] = summary(pool, size, splits)
        yield row


def decided(guarantee, held_out, new):
    decoder = hr.Decoder(new.h, guarantee=guarantee, n_jobs=1)
    return decoder.fit(held_out.posterior, held_out.truth).decode(new.posterior).labels


def through_fit(name, splits):
    row, task = {"Scores": name}, load(name)
    halves = [task.split(seed, len(task) // 2) for seed in range(splits)]
    for kind, level in zip(KINDS, LEVELS[name], strict=True):
        means = [achieved(kind, b.truth, decided(kind(level), a, b)) for a, b in halves]
        row[kind.__name__] = f"{level}: {with_error(means)}"
    return row


def by_mapie(guarantee, task, orders):
    """Its risks for each row and threshold are worked out once, and dealt out to the splits."""
    from mapie.risk_control import MultiLabelClassificationController

    controller = MultiLabelClassificationController(
        lambda scores: scores,
        risk=guarantee.measure,
        target_level=guarantee.level,
        confidence_level=guarantee.confidence,
    )
    scores, truth = sparse.csr_array(task.posterior).toarray(), task.truth.toarray().astype(int)
    for start in range(0, len(task), 10):  # it holds a batch once for each threshold
        controller.compute_risks(scores[start : start + 10], truth[start : start + 10])
    risks = controller._risks
    for held_out, new in orders:
        controller._risks = risks[held_out]
        yield controller.compute_best_predict_param().predict(scores[new])[:, :, 0]


def by_hierisk(guarantee, task, orders):
    return (decided(guarantee, task.take(held_out), task.take(new)) for held_out, new in orders)


def beside_mapie(name, splits):
    task = load(name)
    shuffled = (np.random.default_rng(seed).permutation(len(task)) for seed in range(splits))
    orders = [np.split(order, [len(task) // 2]) for order in shuffled]
    truth = sparse.vstack([task.truth[new] for _, new in orders])
    for guarantee in (Recall(0.7), Precision(MAPIE_PRECISION[name])):
        for by, decide in (("MAPIE", by_mapie), ("hierisk", by_hierisk)):
            labels = sparse.vstack(list(map(sparse.csr_array, decide(guarantee, task, orders))))
            yield {
                "Scores": name,
                "Guarantee": repr(guarantee),
                "By": by,
                "Recall": f"{achieved(Recall, truth, labels):.3f}",
                "Precision": f"{achieved(Precision, truth, labels):.3f}",
                "Labels per row": f"{labels.sum(axis=1).mean():.1f}",
                "Empty rows": f"{(labels.sum(axis=1) == 0).mean():.1%}",
                "Invalid rows": f"{1 - task.h.is_valid(labels).mean():.1%}",
            }


def by_climbing(guarantee, held_out, new):
    """Up from the likeliest class until the probability passes a conformal threshold."""

    def on_the_way(task):
        posterior = task.posterior
        lineages = task.h.encode(posterior.classes)[posterior.probabilities.argmax(axis=1)]
        return posterior.marginals(task.h) * lineages

    worst = np.sort((on_the_way(held_out) * ~held_out.truth.toarray()).max(axis=1))
    return on_the_way(new) > worst[int(np.ceil((len(worst) + 1) * guarantee.level)) - 1]


def specificity(labels, h):
    leaves_below = h.encode(h.leaves).sum(axis=0)
    left = np.where(labels, leaves_below, len(h.leaves)).min(axis=1)
    return 1 - np.log(left).mean() / np.log(len(h.leaves))


def beside_climbing(splits):
    task = load("cifar100")
    halves = [task.split(seed, len(task) // 2) for seed in range(splits)]
    for level in (0.9, 0.95, 0.99):
        row, deep = {"AllCorrect": level}, {}
        for by, decide in (("Climbing", by_climbing), ("hierisk", decided)):
            found = [(b.truth, decide(AllCorrect(level), a, b)) for a, b in halves]
            deep[by] = np.array([specificity(labels, task.h) for _, labels in found])
            row[f"{by}: correct"] = f"{np.mean([achieved(AllCorrect, *x) for x in found]):.4f}"
            row[f"{by}: specificity"] = f"{deep[by].mean():.3f}"
        yield row | {"Difference": with_error(deep["hierisk"] - deep["Climbing"])}


def main():
    parser = options(__doc__)
    parser.add_argument("--only", choices=["validity", "fit", "mapie", "climbing"], nargs="+")
    given = parser.parse_args()
    names = list(LEVELS)[:1] if given.quick else list(LEVELS)
    many, some, few = (10, 2, 2) if given.quick else (200, 20, 10)
    tables = {
        "validity": lambda: [row for name in names for row in validity(name, many)],
        "fit": lambda: [through_fit(name, few) for name in names],
        "mapie": lambda: [row for name in names[:2] for row in beside_mapie(name, some)],
        "climbing": lambda: list(beside_climbing(some)),
    }
    warnings.simplefilter("ignore", hr.HieriskWarning)
    for name in given.only or tables:
        publish("guarantees", name, table(tables[name]()))


if __name__ == "__main__":
    main()
