"""Decisions, prevalences and drift alarms under a changed class mix, beside plain EM and QuaPy."""

import sys
import time
import warnings
from collections import defaultdict
from contextlib import suppress
from functools import partial
from itertools import product

import numpy as np
from common import hardware, options, publish, table
from decision_quality import intents, load
from guarantees import similarities
from scipy import special

import hierisk as hr
from hierisk._core.arrays import dense
from hierisk.inputs.paths import end_nodes

PAGE = "decision-quality"
SETS = ("CIFAR-100", "intents, logits", "intents, similarities", "20 Newsgroups", "cells", "ECG")
MIXES = ("none", "clades", "Dirichlet 1", "Dirichlet 0.3")
SIZES = (300, 2000)
HELD_OUT, LEAST_IN_A_CLASS = 2000, 10
MOST_FOR_KDEY = 20
"""With more classes, one estimate by KDEy takes a quarter of a minute."""
LOSS = hr.losses.Hamming()


def fit(task, **settings):
    return hr.Decoder(task.h, n_jobs=1, **settings).fit(task.posterior, task.truth)


def task_of(name):
    return similarities() if "similarities" in name else load(name.partition(",")[0])


def split(task, random):
    order = random.permutation(len(task))
    return map(task.take, np.split(order, [min(HELD_OUT, len(task) // 2)]))


def classes_of(task):
    """The node that each row is drawn by: its rarest most specific label, or -1 if it has none."""
    ends = dense(end_nodes(task.truth, task.h.graph))
    return np.where(ends.any(axis=1), (ends / (1 + ends.sum(axis=0))).argmax(axis=1), -1)


def draw(pool, mix, size, random):
    """New rows, and each node's share where they come from. Only a shift repeats rows at will."""
    if mix == "none":
        rows = random.choice(len(pool), size, replace=size > len(pool))
        return pool.take(rows), pool.truth.mean(axis=0)
    classes = classes_of(pool)
    groups = np.append(pool.h.graph.first_parent, -2)[classes] if mix == "clades" else classes
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    alpha = 0.3 if mix.endswith("0.3") else 1
    chances = (random.gamma(alpha, size=len(sizes)) * (sizes >= LEAST_IN_A_CLASS) / sizes)[group]
    chances /= chances.sum()
    return pool.take(random.choice(len(pool), size, p=chances)), chances @ pool.truth


class Problems:
    """A set as flat problems for the peers: one softmax, or a binary problem for each node."""

    def __init__(self, task):
        self.h, self.classes = task.h, task.classes
        if task.classes is not None:
            self.paths = dense(task.h.encode([[name] for name in task.classes]))

    def raw(self, task):
        if self.classes is not None:
            return [next(iter(task.models.values()))]
        return self.binary(hr.make_coherent(task.posterior, self.h, "max"))

    def calibrated(self, decoder, task):
        found = decoder.calibrate(task.posterior)
        if self.classes is None:
            return self.binary(found)
        return [
            np.asarray(found.probabilities)[:, [list(found.classes).index(c) for c in self.classes]]
        ]

    def binary(self, marginals):
        return [np.column_stack([1 - column, column]) for column in dense(marginals).T]

    def truth(self, task):
        if self.classes is None:
            return list(dense(task.truth, int).T)
        return [(task.truth @ self.paths.T - self.paths.sum(axis=1) / 2).argmax(axis=1)]

    def by_node(self, parts):
        if self.classes is None:
            return np.stack([part[..., 1] for part in parts], axis=-1)
        return np.minimum(parts[0] @ self.paths, 1)


def plain_em(probabilities, old):
    factors = np.ones(len(old))
    for _ in range(1000):
        new = factors * (1 / (probabilities @ factors) @ probabilities) / len(probabilities)
        if abs(new - factors * old).max() < 1e-6:
            break
        factors = new / (old + 1e-12)
    return probabilities * factors / (probabilities @ factors)[:, None]


def quantifiers(scores, truth):
    """QuaPy's methods, fitted on the held-out scores of one flat problem."""
    from quapy.method import aggregative
    from sklearn.base import BaseEstimator

    class Given(BaseEstimator):
        def fit(self, rows, labels):
            self.classes_ = np.arange(rows.shape[1])
            return self

        def predict_proba(self, rows):
            return rows

        def predict(self, rows):
            return rows.argmax(axis=1)

    settings = {
        "classifier": Given().fit(scores, truth),
        "fit_classifier": False,
        "val_split": (scores, truth),
    }
    em = partial(aggregative.EMQ, **settings, exact_train_prev=False)
    methods = {"ACC": aggregative.ACC(**settings), "PACC": aggregative.PACC(**settings)}
    methods |= {"EMQ": em(), "EMQ, TS": em(calib="ts"), "EMQ, BCTS": em(calib="bcts")}
    if scores.shape[1] <= MOST_FOR_KDEY:
        methods["KDEy"] = aggregative.KDEyML(**settings)
    return {name: method.fit(scores, truth) for name, method in methods.items()}


def smoothed(parts):
    """QuaPy's calibrators take logs."""
    return [(part + 1e-12) / (part + 1e-12).sum(axis=1, keepdims=True) for part in parts]


class Split:
    """Every method, fitted on one draw of held-out rows."""

    def __init__(self, task, random):
        known, self.pool = split(task, random)
        self.ours, self.flat = fit(known), Problems(task)
        self.old = [p.mean(axis=0) for p in self.flat.calibrated(self.ours, known)]
        counts = known.truth.sum(axis=0)
        self.seen = [node for node in task.classes or task.h.nodes if counts[task.h.index(node)]]
        try:
            self.fit_quapy(known, self.flat.raw)
        except RuntimeError as error:
            print(f"QuaPy gets calibrated scores, since its {error}"[:80], file=sys.stderr)
            self.fit_quapy(known, partial(self.flat.calibrated, self.ours))

    def fit_quapy(self, known, scores):
        pairs = zip(smoothed(scores(known)), self.flat.truth(known), strict=True)
        self.quapy = [quantifiers(p, y) if y.min() < y.max() else None for p, y in pairs]
        self.for_quapy = scores

    def by_quapy(self, new, name, call):
        """A node that the held-out rows lack keeps its scores."""
        pairs = zip(self.quapy, smoothed(self.for_quapy(new)), strict=True)
        kept = (lambda p: p) if call == "predict_proba" else (lambda p: p.mean(axis=0))
        return self.flat.by_node([getattr(q[name], call)(p) if q else kept(p) for q, p in pairs])

    def losses(self, new, shares):
        ours, flat, h = self.ours, self.flat, new.h
        parts = flat.calibrated(ours, new)
        marginals = {
            "Plain EM": flat.by_node(list(map(plain_em, parts, self.old))),
            "QuaPy": self.by_quapy(new, "EMQ, BCTS", "predict_proba"),
        }
        labels = {
            "Unadapted": ours.decode(new.posterior).labels,
            "hierisk": ours.adapt(new.posterior).decode(new.posterior).labels,
        } | {name: hr.decode(values, h, n_jobs=1).labels for name, values in marginals.items()}
        priors = {node: min(shares[h.index(node)], 1) for node in self.seen}
        labels["True mix"] = ours.adapt(priors=priors).decode(new.posterior).labels
        return {name: LOSS(new.truth, found, h).mean() for name, found in labels.items()}

    def errors(self, new, shares):
        """Summed over the classes against the rows' own shares; coverage is of their source's."""
        flat = self.flat
        estimate, low, high = self.ours.prevalence(new.posterior).drop("node").to_numpy().T
        tops = [np.bincount(p.argmax(axis=1), minlength=p.shape[1]) / len(p) for p in flat.raw(new)]
        parts = flat.calibrated(self.ours, new)
        estimates = {
            "hierisk": estimate,
            "Counting": flat.by_node(tops),
            "Plain EM": flat.by_node(list(map(plain_em, parts, self.old))).mean(axis=0),
        } | {name: self.by_quapy(new, name, "predict") for name in next(filter(None, self.quapy))}
        true, usual = new.truth.mean(axis=0), self.pool.truth.mean(axis=0)
        classes = np.unique(end_nodes(self.pool.truth, new.h.graph).indices)
        varies = (usual > 0) & (usual < 1 - 1e-9)
        return {name: abs(own - true)[classes].sum() for name, own in estimates.items()} | {
            "Coverage": ((low <= shares + 1e-9) & (shares <= high + 1e-9))[varies].mean(),
            "Width": (high - low)[classes].mean(),
        }


def means(runs):
    return {name: np.mean([run[name] for run in runs]) for name in runs[0]}


def compare(name, seeds, draws):
    """The lines of one set in the table of losses, and its line in that of prevalences."""
    task, losses, errors = task_of(name), defaultdict(list), []
    for seed in seeds:
        fitted = Split(task, random := np.random.default_rng(seed))
        for mix, size, turn in product(MIXES, SIZES, range(draws)):
            new = draw(fitted.pool, mix, size, random)
            losses[mix, size].append(fitted.losses(*new))
            if (mix, size, turn) == (MIXES[-1], SIZES[-1], 0):
                errors.append(fitted.errors(*new))
    lines = []
    for (mix, size), runs in losses.items():
        base = (found := means(runs)).pop("Unadapted")
        worst = max(run["hierisk"] / run["Unadapted"] for run in runs)
        ratios = {method: loss / base for method, loss in found.items()} | {"Worst draw": worst}
        lines.append({"Set": name, "Mix": mix, "Rows": size, "Unadapted": base} | ratios)
    found = means(errors)
    line = {
        title: found.pop(title)
        for title in ("hierisk", "Counting", "Plain EM", "Coverage", "Width")
    }
    best = min(found, key=found.get)
    return lines, {"Set": name} | line | {"QuaPy's best": found[best], "Its method": best}


def alarms(name, seeds):
    """Each run has its own held-out rows, since runs that share them are not independent."""
    task, found = task_of(name), defaultdict(list)
    for seed in seeds:
        known, pool = split(task, random := np.random.default_rng(seed))
        ours = fit(known)
        for size in SIZES:
            new = draw(pool, "none", min(size, len(pool)), random)[0]
            found[f"No drift, {size:,} rows"].append(ours.drift(new.posterior).detected)
        result = ours.drift(draw(pool, "Dirichlet 1", SIZES[0], random)[0].posterior)
        found[f"Dirichlet 1, {SIZES[0]} rows"].append(result.detected)
        found["Put down to the mix"].append(bool(result.explained_by_mix))
    return {"Set": name} | {title: f"{sum(runs)} of {len(runs)}" for title, runs in found.items()}


def out_of_scope(seeds):
    task, runs = intents(in_scope=False), []
    has_label = np.diff(task.truth.indptr) > 0
    for seed in seeds:
        random = np.random.default_rng(seed)
        inside, outside = (random.permutation(np.flatnonzero(m)) for m in (has_label, ~has_label))
        known, new = (
            task.take(inside[:HELD_OUT]),
            task.take(np.append(inside[-800:], outside[:200])),
        )
        runs.append(fit(known).drift(new.posterior))
    counts = {
        "Alarms": sum(run.detected for run in runs),
        "Not put down to the mix": sum(run.explained_by_mix is False for run in runs),
    }
    return {title: f"{count} of {len(runs)}" for title, count in counts.items()}


def guarantees(name, seeds):
    """What each guarantee delivers on 2,000 further rows of a Dirichlet(0.3) mix."""
    task, found = task_of(name), defaultdict(list)
    promises = {"Recall(0.9)": hr.guarantees.Recall(0.9)}
    if task.classes is not None:
        promises["SelectiveAccuracy(0.9)"] = hr.guarantees.SelectiveAccuracy(0.9)
    for seed in seeds:
        known, pool = split(task, random := np.random.default_rng(seed))
        both = draw(pool, MIXES[-1], 2 * SIZES[-1], random)[0]
        new, later = map(both.take, np.split(np.arange(len(both)), 2))
        for (title, promise), target in product(promises.items(), (None, new.posterior)):
            decoder = hr.Decoder(task.h, guarantee=promise, n_jobs=1)
            with suppress(hr.HieriskError):
                decision = decoder.fit(known.posterior, known.truth, target=target).decode(
                    later.posterior
                )
                labels, true = dense(decision.labels, bool), dense(later.truth, bool)
                if title.startswith("Recall"):
                    counted = true.any(axis=1)
                    level = (
                        (labels & true).sum(axis=1)[counted] / true.sum(axis=1)[counted]
                    ).mean()
                else:
                    level = (labels <= true).all(axis=1)[decision.accepted].mean()
                found[title, target is not None].append(level)
    return [
        {"Set": name, "Guarantee": title, "Target": "yes" if has_target else "no"}
        | {"Certified": f"{len(levels)} of {len(seeds)}"}
        | {"Mean": np.mean(levels) if levels else "", "Worst": min(levels, default="")}
        | {"Below 0.89": sum(level < 0.89 for level in levels)}
        for title, has_target in product(promises, (False, True))
        for levels in [found[title, has_target]]
    ]


def speed(rows, classes):
    random = np.random.default_rng(0)
    names = [f"{k % 30}/{k}" for k in range(classes)]
    h = hr.Hierarchy.from_paths(names, sep="/")

    def simulated(count, mix):
        true = random.choice(classes, count, p=mix)
        logits = random.standard_normal((count, classes), np.float32)
        logits[np.arange(count), true] += 3.5
        return hr.Softmax(special.softmax(3.5 * logits, axis=1), names), [[names[k]] for k in true]

    ours = hr.Decoder(h, n_jobs=1).fit(*simulated(4 * classes, None))
    new, seconds = simulated(rows, random.dirichlet(np.ones(classes)))[0], {}
    for title, call in (("Decode", ours.decode), ("Adapt", ours.adapt)):
        started = time.process_time()
        call(new)
        seconds[f"{title}, seconds"] = time.process_time() - started
    return {"Rows": f"{rows:,}", "Classes": f"{classes:,}"} | seconds


def shown(rows):
    return table(
        [{k: f"{v:.3f}" if isinstance(v, float) else v for k, v in row.items()} for row in rows]
    )


def main():
    parser = options(__doc__)
    parts = ["quality", "drift", "guarantees", "speed"]
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    parser.add_argument("--sets", choices=SETS, nargs="+", default=SETS)
    given = parser.parse_args()
    sets, splits, draws, runs = (["cells"], 1, 1, 2) if given.quick else (given.sets, 6, 2, 30)
    warnings.simplefilter("ignore")
    if "quality" in given.only:
        by_set, errors = zip(*(compare(name, range(splits), draws) for name in sets), strict=True)
        lines = [line for own in by_set for line in own]
        ratios = means([dict(list(line.items())[4:-1]) for line in lines])
        publish(
            PAGE, "shift", shown([*lines, dict.fromkeys(lines[0], "") | {"Set": "Mean"} | ratios])
        )
        publish(PAGE, "prevalence", shown(errors))
    if "drift" in given.only:
        publish(PAGE, "alarms", table([alarms(name, range(runs)) for name in sets]))
        publish(PAGE, "out-of-scope", table([out_of_scope(range(runs))]))
    if "guarantees" in given.only:
        lines = [line for name in sets for line in guarantees(name, range(runs))]
        publish("guarantees", "shift", shown(lines))
    if "speed" in given.only:
        line = speed(*((2000, 100) if given.quick else (100_000, 1000)))
        publish("speed", "adapt", f"{shown([line])}\n\n{hardware('scipy')}.")


if __name__ == "__main__":
    main()
