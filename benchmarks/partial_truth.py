"""A decoder fitted on truth that is coarse or has gaps, beside one fitted without those rows."""

import sys
import warnings
from functools import partial
from itertools import product

import numpy as np
from common import in_fresh_processes, options, publish, table
from decision_quality import halves, intents, load
from sklearn.metrics import roc_auc_score

import hierisk as hr

PAGE = "decision-quality"
SPLITS = 10
MOST_HELD_OUT = 2000
SHARES = (0.3, 0.6, 0.9)
CASES = (
    ("CIFAR-100", "coarse labels"),
    ("intents", "coarse labels"),
    ("cells", "coarse labels"),
    ("ECG", "masked below the true classes"),
    ("ECG", "half the leaves masked"),
)


def clades_of(h, classes):
    """For each class, its deepest ancestor that is no class and has several below it."""
    lineages = h.encode([[node] for node in h.nodes])
    of_classes = lineages[[h.index(label) for label in classes]]
    is_wide = (of_classes.sum(axis=0) > 1) & ~np.isin(h.nodes, classes)
    return np.array(h.nodes)[(of_classes * is_wide * lineages.sum(axis=1)).argmax(axis=1)]


def chosen_rows(clades, share, by_clade, rng):
    """By clade, half the clades have twice the odds of being partial and the others half."""
    names, codes = np.unique(clades, return_inverse=True)
    odds = share / (1 - share) * np.where(rng.permutation(len(names)) % 2, 2.0, 0.5) ** by_clade
    return rng.random(len(codes)) < (odds / (1 + odds))[codes]


def spoilt(task, how, share, by_clade, rng):
    """The truth as a user would pass it, and the rows in which it is partial."""
    h, truth = task.h, task.truth.toarray()
    if task.classes is not None:
        own = h.encode([[label] for label in task.classes])
        true = (2.0 * truth @ own.T - own.sum(axis=1)).argmax(
            axis=1
        )  # the class that differs least
        labels, above = np.array(task.classes)[true], clades_of(h, task.classes)[true]
        rows = chosen_rows(above, share, by_clade, rng)
        return np.where(rows, above, labels).tolist(), rows
    roots = np.array([h.index(root) for root in h.roots])
    rows = chosen_rows(truth[:, roots].argmax(axis=1), share, by_clade, rng)
    if how == "half the leaves masked":
        mask = np.isin(h.nodes, h.leaves) & (rng.random(truth.shape) < 0.5)
    else:
        below = h.encode([[node] for node in h.nodes])[:, roots].T & ~np.isin(h.nodes, h.roots)
        mask = truth[:, roots] @ below
    return np.ma.masked_array(truth, mask & rows[:, None]), rows & mask.any(axis=1)


def lines_of(case, quick):
    name, how = case
    task, loss, lines = load(name), hr.losses.Hamming(), []
    for share, by_clade in product(SHARES[:1] if quick else SHARES, (False, True)):
        found = []
        for seed, (fitting, measured) in enumerate(halves(len(task), 1 if quick else SPLITS)):
            known, new = task.take(fitting[:MOST_HELD_OUT]), task.take(measured)
            y, is_partial = spoilt(known, how, share, by_clade, np.random.default_rng(seed))
            rest = known.take(np.flatnonzero(~is_partial))
            with warnings.catch_warnings(action="ignore", category=hr.HieriskWarning):
                ours, dropped = (
                    hr.Decoder(task.h, loss, n_jobs=1).fit(*rows).decode(new.posterior)
                    for rows in ((known.posterior, y), (rest.posterior, rest.truth))
                )
            losses = [loss(new.truth, d.labels, task.h).mean() for d in (ours, dropped)]
            found.append([*losses, ours.risk.mean()])
        ours, dropped, risk = np.mean(found, axis=0)
        title = f"{share:.0%}{', by clade' * by_clade}"
        lines.append((title, f"{ours / dropped - 1:+.1%} ({risk / ours:.2f})"))
        print(name, how, *lines[-1], f"{ours:.4g}", file=sys.stderr)
    return {"Set": f"{name}, {how}"} | dict(lines)


def out_of_scope(splits):
    task, found = intents(in_scope=False), []
    for fitting, measured in halves(len(task), splits):
        known, new = task.take(fitting[:MOST_HELD_OUT]), task.take(measured)
        decoder = hr.Decoder(task.h, n_jobs=1).fit(known.posterior, known.truth)
        none = decoder.decode(new.posterior, review=True).none_of_these
        is_none, top = np.diff(new.truth.indptr) == 0, new.models["softmax"].max(axis=1)
        ranks = (roc_auc_score(is_none, score) for score in (none, 1 - top))
        found.append([*ranks, none.mean(), is_none.mean()])
    titles = (
        "Area under the ROC curve, `none_of_these`",
        "Area under the ROC curve, one minus the top probability",
        "Mean of `none_of_these`",
        "Share of rows that are out of scope",
    )
    means = zip(titles, np.mean(found, axis=0), strict=True)
    return table([{"Measure": title, "Value": f"{value:.3f}"} for title, value in means])


def main():
    quick = options(__doc__).parse_args().quick
    cases = CASES[2:4] if quick else CASES
    publish(PAGE, "partial", table(in_fresh_processes(partial(lines_of, quick=quick), cases, None)))
    publish(PAGE, "none", out_of_scope(1 if quick else SPLITS))


if __name__ == "__main__":
    main()
