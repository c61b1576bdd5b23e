"""Decoders fitted to a BERT tagger: entity F1, calibration, guarantees, redaction and speed."""

import warnings
from functools import partial

import numpy as np
from common import best_times, data_folder, options, publish, table
from scipy.special import softmax
from seqeval.metrics.sequence_labeling import get_entities
from sklearn.linear_model import LogisticRegression

import hierisk as hr
from hierisk import guarantees, losses

SETS = {"WNUT17": "wnut17_bert_ner", "PUD": "bert_ner"}
MARKED = {"WNUT17": {"PER", "ORG", "LOC", "MISC"}, "PUD": {"PER", "ORG", "LOC"}}
LOSSES = {"Hamming()": losses.Hamming(), "Span()": losses.Span(), "MicroF()": losses.MicroF()}
PROMISES = {
    "WNUT17": [
        guarantees.Precision(0.6, average="micro"),
        guarantees.Precision(0.7, labels=["PER"]),
        guarantees.Recall(0.4, average="micro"),
        guarantees.Recall(0.6, 0.9, labels=["PER"]),
        guarantees.SelectiveAccuracy(0.55),
        guarantees.SpanCoverage(0.9, 0.9),
    ],
    "PUD": [
        guarantees.Precision(0.7, labels=["PER", "ORG", "LOC"]),
        guarantees.Recall(0.65, 0.9),
        guarantees.SelectiveAccuracy(0.8),
        guarantees.SpanCoverage(0.95),
    ],
}


def load(name):
    """Each sentence's logits and true tags, and the tags."""
    z = np.load(data_folder() / "tagging" / f"{SETS[name]}.npz")
    if "lengths" in z:
        logits, truth = (
            np.split(z[key], z["lengths"].cumsum()[:-1]) for key in ("logits", "truth")
        )
    else:
        logits = [row[y >= 0] for row, y in zip(z["logits"], z["labels"], strict=True)]
        truth = [z["tags"][y[y >= 0]] for y in z["labels"]]
    return logits, [row.tolist() for row in truth], z["tags"].tolist()


def halves(logits, truth, splits):
    for seed in range(splits):
        order = np.random.default_rng(seed).permutation(len(truth))
        yield [
            ([logits[i] for i in half], [truth[i] for i in half])
            for half in np.array_split(order, 2)
        ]


def entities(rows, types=None):
    return [{e for e in get_entities(row) if types is None or e[0] in types} for row in rows]


def counts(true, said):
    """The right, predicted and true entities of each sentence."""
    return np.array([(len(t & s), len(s), len(t)) for t, s in zip(true, said, strict=True)])


def calibration_error(decision, true):
    """Over the predicted spans, in ten equal bins."""
    spans = zip(decision.to_spans(), true, strict=True)
    p, right = np.array([(p, (k, a, b - 1) in t) for row, t in spans for a, b, k, p in row]).T
    return np.abs(np.bincount((10 * p).astype(int).clip(max=9), p - right)).sum() / len(p)


def quality(name, splits):
    (logits, truth, tags), results = load(name), {}
    rule = hr.sequences.bio(tags)
    for held_out, (x, y) in halves(logits, truth, splits):
        decisions = {"argmax": hr.decode_sequences(x, symbols=tags, logits=True)}
        for shown, loss in LOSSES.items():
            decoder = hr.Decoder(rule, loss)
            decisions[f"`{shown}`"] = decoder.decode(x, logits=True)
            decisions[f"`{shown}`, fitted"] = decoder.fit(*held_out, logits=True).decode(x)
        for shown, decision in decisions.items():
            said = decision.to_symbols()
            right, *sizes = counts(entities(y), entities(said, MARKED[name])).sum(axis=0)
            hits, *others = counts(entities(y), entities(said)).sum(axis=0)
            loss = sum(
                a != b for p, t in zip(said, y, strict=True) for a, b in zip(p, t, strict=True)
            )
            loss = sum(others) - 2 * hits if "Span" in shown else loss
            loss = len(y) * (1 - 2 * hits / sum(others)) if "MicroF" in shown else loss
            error = calibration_error(decision, entities(y))
            results.setdefault(shown, []).append(
                [2 * right / sum(sizes), error, decision.risk.sum(), loss]
            )
    for shown, figures in results.items():
        f1, error, risk, loss = np.mean(figures, axis=0)
        yield {
            "Set": name,
            "Decoder": shown,
            "Entity F1": f"{f1:.3f}",
            "Calibration error": f"{error:.3f}",
            "Risk over loss": f"{risk / loss:.2f}",
        }


def covered(true, said):
    """The true entities of each sentence that lie inside a predicted one, and all of them."""
    inside = (
        sum(any(a <= first and last <= b for _, a, b in s) for _, first, last in t)
        for t, s in zip(true, said, strict=True)
    )
    return np.fromiter(inside, int), np.array(list(map(len, true)))


def measured(promise, decision, y):
    """The promise's numerators and denominators, a sentence each."""
    said = decision.to_symbols()
    if isinstance(promise, guarantees.SelectiveAccuracy):
        return decision.accepted & list(map(list.__eq__, said, y)), decision.accepted
    true, said = entities(y, promise.labels), entities(said, promise.labels)
    right, predicted, wanted = counts(true, said).T
    if isinstance(promise, guarantees.SpanCoverage):
        right = covered(true, said)[0]
    whole = predicted if isinstance(promise, guarantees.Precision) else wanted
    return (right, whole) if promise.average == "micro" else (right / whole.clip(1), whole > 0)


def validity(name, splits):
    """The held-out half is drawn with replacement, so all the sentences give the true level."""
    logits, truth, tags = load(name)
    for promise in PROMISES[name]:
        levels, rng = [], np.random.default_rng(0)
        for rows in rng.integers(len(truth), size=(splits, len(truth) // 2)):
            decoder = hr.Decoder(hr.sequences.bio(tags), guarantee=promise)
            try:
                decoder.fit([logits[i] for i in rows], [truth[i] for i in rows], logits=True)
            except hr.HieriskError:
                continue
            part, whole = measured(promise, decoder.decode(logits), truth)
            levels.append(part.sum() / whole.sum())
        short = f"{np.sum(np.array(levels) < promise.level) / splits:.1%}"
        yield {
            "Set": name,
            "Guarantee": f"`{promise!r}`".replace("...", str(list(promise.labels or ()))),
            "Issued": f"{len(levels)} of {splits}",
            "Mean": f"{np.mean(levels):.3f} ± {np.std(levels) / np.sqrt(len(levels)):.3f}",
            "Falls short": short if promise.confidence else "",
        }


def token_threshold(held_out, x, tags, by_sentence, level=0.95):
    """Conformal risk control on a person's raw token probability, by names or by sentences."""

    def scores(logits):
        return softmax(logits.astype(float), axis=1)[:, [t.endswith("PER") for t in tags]].sum(
            axis=1
        )

    names = zip(map(scores, held_out[0]), entities(held_out[1], {"PER"}), strict=True)
    least, weight = np.array(
        sorted(
            (p[a : b + 1].min(), 1 / len(own) if by_sentence else 1)
            for p, own in names
            for _, a, b in own
        )
    ).T
    threshold = least[
        np.searchsorted(weight.cumsum(), (1 - level) * (weight.sum() + 1) - 1 + 1e-9, "right")
    ]
    return [np.where(scores(row) >= threshold, "I-PER", "O").tolist() for row in x]


def redaction(splits):
    (logits, truth, tags), results = load("WNUT17"), {}
    for held_out, (x, y) in halves(logits, truth, splits):
        masks = {
            "threshold on tokens, names as if independent": token_threshold(
                held_out, x, tags, False
            ),
            "threshold on tokens, over sentences": token_threshold(held_out, x, tags, True),
        }
        for average in ("row", "micro"):
            promise = guarantees.SpanCoverage(0.95, labels=["PER"], average=average)
            decoder = hr.Decoder(hr.sequences.bio(tags), guarantee=promise).fit(
                *held_out, logits=True
            )
            masks[f'`SpanCoverage(0.95, average="{average}")`'] = decoder.decode(x).to_symbols()
        for shown, said in masks.items():
            inside, names = covered(entities(y, {"PER"}), entities(said))
            figures = inside.sum() / names.sum(), np.mean(inside[names > 0] / names[names > 0])
            results.setdefault(shown, []).append([*figures, np.mean(np.concatenate(said) != "O")])
    for shown, figures in results.items():
        mean, error = np.mean(figures, axis=0), np.std(figures, axis=0) / np.sqrt(splits)
        cells = (f"{m:.3f} ± {e:.3f}" for m, e in zip(mean, error, strict=True))
        yield {
            "Method": shown,
            **dict(
                zip(("Names covered", "Mean over sentences", "Tokens masked"), cells, strict=True)
            ),
        }


def speed(copies, repeats):
    logits, truth, tags = load("WNUT17")
    for times in copies:
        rng = np.random.default_rng(0)
        x = [row + rng.normal(0, 0.1, row.shape).astype(row.dtype) for row in logits * times]
        y, flat = truth * times, (np.concatenate(x), np.concatenate(truth * times))
        for shown in ("Hamming()", "Span()"):
            plain, fitted = (
                hr.Decoder(hr.sequences.bio(tags), LOSSES[shown], n_jobs=1) for _ in "ab"
            )
            calls = {
                "fit": partial(fitted.fit, x, y, logits=True),
                "regression": partial(LogisticRegression().fit, *flat),
                "fitted": partial(fitted.decode, x),
                "plain": partial(plain.decode, x, logits=True),
                "fitted one": lambda d=fitted, x=x: [d.decode([row]) for row in x[:200]],
                "plain one": lambda d=plain, x=x: [d.decode([row], logits=True) for row in x[:200]],
            }
            t = best_times(calls, repeats)
            yield {
                "Sentences": f"{len(x):,}",
                "Loss": f"`{shown}`",
                "`fit`": f"{t['fit']:.2f} s",
                "Over a regression": f"{t['fit'] / t['regression']:.1f}",
                "A fitted sentence in a batch": f"{1e6 * t['fitted'] / len(x):.1f} µs",
                "Over unfitted": f"{t['fitted'] / t['plain']:.2f}",
                "Alone": f"{1e6 * t['fitted one'] / 200:.0f} µs",
                "Alone, over unfitted": f"{t['fitted one'] / t['plain one']:.2f}",
            }


def main():
    quick = options(__doc__).parse_args().quick
    warnings.simplefilter("ignore")
    few, many = (1, 4) if quick else (40, 200)
    publish(
        "decision-quality",
        "fitted tagger",
        table([line for name in SETS for line in quality(name, few)]),
    )
    publish("guarantees", "spans", table([line for name in SETS for line in validity(name, many)]))
    publish("guarantees", "redaction", table(list(redaction(many))))
    publish(
        "speed", "tagger cost", table(list(speed((1,) if quick else (1, 10), 2 if quick else 4)))
    )


if __name__ == "__main__":
    main()
