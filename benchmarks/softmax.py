"""Fitted softmax decoders against the rule that they replace, written in NumPy."""

import time
from functools import partial

import numpy as np
from common import data_folder, options, publish, timings

import hierisk as hr
from hierisk import guarantees, losses

HELD_OUT, TEMPERATURE = 5000, 1.5
DECODERS = {
    "fitted": {},
    "fitted, F1": {"loss": losses.FBeta()},
    "`Recall(0.9)`": {"guarantee": guarantees.Recall(0.9)},
    "`Precision(0.9)`": {"guarantee": guarantees.Precision(0.9)},
    "`SelectiveAccuracy(0.9)`": {"guarantee": guarantees.SelectiveAccuracy(0.9)},
}


def cifar():
    folder = data_folder() / "cifar100"
    classes = (folder / "classes.txt").read_text().split()
    logits, true = (np.load(folder / f"resnet20.{part}.npy") for part in ("logits", "truth"))
    return hr.read_hierarchy(folder / "hierarchy.csv"), classes, logits.astype(np.float32), true


def generated():
    """1,000 classes on three levels, where a class is mistaken for its siblings most often."""
    rng = np.random.default_rng(0)
    classes = [f"{n // 100}/{n // 10}/{n}" for n in range(1000)]
    true = rng.integers(len(classes), size=10_000)
    logits = rng.normal(size=(len(true), len(classes))).astype(np.float32)
    logits += 2 * (np.arange(len(classes)) // 10 == true[:, None] // 10)
    logits[np.arange(len(true)), true] += 3
    return hr.Hierarchy.from_paths(classes), classes, 3 * logits, true


def rule(paths, logits):
    """The softmax at a temperature, summed up the hierarchy and thresholded."""
    scaled = logits / TEMPERATURE
    weights = np.exp(scaled - scaled.max(axis=1, keepdims=True))
    return (weights / weights.sum(axis=1, keepdims=True)) @ paths > 0.5


def best_means(calls, repeats):
    """The least mean seconds of each named pair of a function and its inputs, taken in turns."""
    best = dict.fromkeys(calls, np.inf)
    for _ in range(repeats):
        for name, (call, inputs) in calls.items():
            start = time.perf_counter()
            for each in inputs:
                call(each)
            best[name] = min(best[name], (time.perf_counter() - start) / len(inputs))
    return best


def measure(name, h, classes, logits, true, quick):
    held_out, repeats = (500, 1) if quick else (HELD_OUT, 9)
    by_rule = partial(rule, h.encode([[each] for each in classes]).astype(np.float32))
    rows = logits[-20 if quick else -200 :]
    batches, singles = [logits[:500] if quick else logits], rows[:, None]
    for title, settings in DECODERS.items():
        decoder = hr.Decoder(h, n_jobs=1, **settings)
        decoder.fit(
            hr.Softmax.from_logits(logits[:held_out], classes),
            [classes[t] for t in true[:held_out]],
        )

        def decode(some, decoder=decoder, **more):
            return decoder.decode(hr.Softmax.from_logits(some, classes), **more)

        calls = {
            "batch": (decode, batches),
            "rule, batch": (by_rule, batches),
            "row": (decode, singles),
            "review": (partial(decode, review=True), singles),
            "one": (decoder.decode_one, rows),
            "rule, row": (by_rule, singles),
        }
        took = best_means(calls, repeats + 1)
        batch, row = took["rule, batch"], took["rule, row"]
        yield {
            "Scores": name,
            "Decoder": title,
            "Rule on the batch, ms": f"{batch * 1e3:.1f}",
            "`decode`, batch": f"{took['batch'] / batch:.1f}",
            "Rule on one row, µs": f"{row * 1e6:.0f}",
            "`decode`, one row": f"{took['row'] / row:.1f}",
            "With `review`": f"{took['review'] / row:.1f}",
            "`decode_one`": f"{took['one'] / row:.1f}",
        }


def main():
    quick = options(__doc__).parse_args().quick
    sets = {"CIFAR-100": cifar} | ({} if quick else {"1,000 classes": generated})
    rows = [row for name, load in sets.items() for row in measure(name, *load(), quick)]
    publish("speed", "softmax", timings(rows))


if __name__ == "__main__":
    main()
