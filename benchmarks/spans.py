"""Entities from a BERT tagger's logits, the measures against seqeval, and `explain_sequence`."""

from functools import partial

import numpy as np
from common import best_times, data_folder, hardware, options, publish, table

import hierisk as hr
from hierisk import losses, metrics, sequences

MARKED = ["PER", "ORG", "LOC"]


def decoders(z):
    decode = partial(
        hr.decode_sequences, z["logits"], symbols=z["tags"], logits=True, word_ids=z["word_ids"]
    )
    ruled = partial(decode, sequences.bio(), n_jobs=1)
    return {
        "argmax": partial(decode, n_jobs=1),
        "`Hamming()`": ruled,
        "`ZeroOne()`": partial(ruled, loss=losses.ZeroOne()),
        "`Span()`": partial(ruled, loss=losses.Span()),
        "`Span(miss=4)`": partial(ruled, loss=losses.Span(miss=4)),
        "`Span(false_alarm=4)`": partial(ruled, loss=losses.Span(false_alarm=4)),
    }


def quality(z, repeats):
    calls, tokens = decoders(z), (z["labels"] >= 0).sum()
    for name, seconds in best_times(calls, repeats).items():
        scores = metrics.span_report(z["labels"], calls[name](), types=MARKED).micro
        yield {
            "Decoder": name,
            "Precision": f"{scores.precision:.3f}",
            "Recall": f"{scores.recall:.3f}",
            "F1": f"{scores.f_score:.3f}",
            "Time per word": f"{1e6 * seconds / tokens:.1f} µs",
        }


def against_seqeval(z, copies, repeats):
    from seqeval.metrics import f1_score
    from seqeval.scheme import IOB2

    true = [z["tags"][row[row >= 0]].tolist() for row in z["labels"]] * copies
    said = decoders(z)["argmax"]().to_symbols() * copies
    modes = {
        "default": ({}, {}),
        "strict": ({"scheme": "iob2"}, {"mode": "strict", "scheme": IOB2}),
    }
    for mode, (ours, theirs) in modes.items():
        calls = {
            "hierisk": partial(metrics.span_f_score, true, said, **ours),
            "seqeval": partial(f1_score, true, said, **theirs),
        }
        assert np.isclose(calls["hierisk"](), calls["seqeval"]())
        times = best_times(calls, repeats)
        shown = {name: f"{1e3 * seconds:.0f} ms" for name, seconds in times.items()}
        ratio = f"{times['seqeval'] / times['hierisk']:.1f}"
        yield {"Mode": mode, "Words": f"{sum(map(len, true)):,}", **shown, "Ratio": ratio}


def growth(lengths):
    """The time to explain one row of each length."""
    rule = sequences.bio(["O", *(f"{role}-{kind}" for kind in "WXYZ" for role in "BI")])
    row = np.random.default_rng(0).dirichlet(np.ones(9), max(lengths))
    hr.explain_sequence([row[:2]], rule)
    calls = {length: partial(hr.explain_sequence, [row[:length]], rule) for length in lengths}
    for length, seconds in best_times(calls, 2).items():
        yield {
            "Positions": f"{length:,}",
            "Time": f"{1e3 * seconds:.1f} ms",
            "Per position": f"{1e6 * seconds / length:.1f} µs",
        }


def main():
    quick = options(__doc__).parse_args().quick
    z, repeats = dict(np.load(data_folder() / "tagging" / "bert_ner.npz")), 1 if quick else 5
    publish("speed", "spans hardware", hardware("seqeval"))
    publish("decision-quality", "tagger losses", table(list(quality(z, repeats))))
    publish("speed", "seqeval", table(list(against_seqeval(z, 1 if quick else 20, repeats))))
    lengths = [100] if quick else [1000, 3000, 10_000, 100_000]
    publish("speed", "long row", table(list(growth(lengths))))


if __name__ == "__main__":
    main()
