"""BIO decoding of a million tokens on one thread, against NumPy's Viterbi and argmax."""

from functools import partial

import numpy as np
from common import best_times, hardware, options, publish, table

import hierisk as hr
from hierisk import sequences

LENGTH = 25
# Batches whose working arrays stay in the cache are much faster than one large batch.
BATCH_CELLS = 2**17


def tag_names(kinds):
    return ["O", *(f"{role}-{kind}" for kind in range(kinds) for role in "BI")]


def penalties(tags):
    """0 where a tag may come first, and where [before, after] may be neighbours; else -inf."""
    free = np.array([not tag.startswith("I") for tag in tags])
    kinds = np.array([tag[2:] for tag in tags])
    return np.where(free, 0, -np.inf), np.where(free | (kinds[:, None] == kinds), 0, -np.inf)


def noisy(rng, rows, width):
    """Uniform on the simplex, so that nearly every row's argmax is invalid."""
    return rng.dirichlet(np.ones(width), (rows, LENGTH))


def peaked(rng, rows, width):
    """Like a good tagger's: mostly O, with a few two-token entities and the odd mistake."""
    truth = np.zeros((rows, LENGTH), int)
    row, pair = np.nonzero(rng.random((rows, LENGTH // 2)) < 0.15)
    begin = 1 + 2 * rng.integers(width // 2, size=len(row))
    truth[row, 2 * pair], truth[row, 2 * pair + 1] = begin, begin + 1
    scores = np.exp(rng.normal(size=(rows, LENGTH, width)) + 5 * np.eye(width)[truth])
    return scores / scores.sum(axis=2, keepdims=True)


def usual_viterbi(weights, first, links):
    """With back-pointers: one broadcast sum and one argmax for each position."""
    rows, length, width = weights.shape
    back, into = np.empty((length, rows, width), np.intp), np.ascontiguousarray(links.T)
    score = weights[:, 0] + first
    for position in range(1, length):
        through = score[:, None, :] + into
        back[position] = through.argmax(axis=2)
        score = np.take_along_axis(through, back[position, ..., None], 2)[..., 0]
        score += weights[:, position]
    path = np.empty((rows, length), np.intp)
    path[:, -1] = score.argmax(axis=1)
    for position in range(length - 1, 0, -1):
        path[:, position - 1] = back[position, np.arange(rows), path[:, position]]
    return path


def tuned_viterbi(weights, first, links):
    """Rows on the innermost axis, and maxima alone; only the best path's pointers are found."""
    score = weights.transpose(1, 2, 0).copy()
    score[0] += first[:, None]
    for position in range(1, len(score)):
        score[position] += (score[position - 1, :, None] + links[..., None]).max(axis=0)
    path = np.empty((len(score), len(weights)), np.intp)
    path[-1] = score[-1].argmax(axis=0)
    for position in range(len(score) - 1, 0, -1):
        path[position - 1] = (score[position - 1] + links[:, path[position]]).argmax(axis=0)
    return path.T


def in_batches(viterbi, weights, tags):
    batches = np.array_split(weights, 1 + len(weights) * len(tags) ** 2 // BATCH_CELLS)
    first, links = penalties(tags)
    return np.concatenate([viterbi(batch, first, links) for batch in batches])


def milliseconds(seconds):
    return f"{1000 * seconds:,.1f} ms"


def against_numpy(marginals, tags, repeats):
    decode = partial(hr.decode_sequences, marginals, sequences.bio(tags), n_jobs=1)
    decision, argmax = decode(), partial(marginals.argmax, axis=2)
    sample, peers = marginals[:2000], {}
    for name, viterbi in (("Usual Viterbi", usual_viterbi), ("Tuned Viterbi", tuned_viterbi)):
        peers[name] = partial(in_batches, viterbi, marginals, tags)
        path = in_batches(viterbi, sample, tags)
        risk = (1 - np.take_along_axis(sample, path[..., None], 2)).sum(axis=(1, 2))
        np.testing.assert_allclose(decision.risk[: len(sample)], risk, atol=1e-9)
    times = best_times({"hierisk": decode, "argmax": argmax}, repeats)
    times |= best_times(peers, min(repeats, 2))
    ours = times["hierisk"]
    return {
        "Invalid argmax": f"{(decision.labels != argmax()).any(axis=1).mean():.0%}",
        "hierisk": milliseconds(ours),
        **{name: f"{milliseconds(times[name])} ({times[name] / ours:.1f}x)" for name in peers},
        "argmax": milliseconds(times["argmax"]),
        "hierisk / argmax": f"{ours / times['argmax']:.1f}",
    }


def against_length(marginals, tags, rng, repeats):
    """The same tokens, cut into rows in different ways."""
    tokens = marginals.reshape(-1, len(tags))
    inputs = {f"{n:,}": tokens.reshape(-1, n, len(tags)) for n in (10, 100, 1000, 10_000)}
    cuts = np.cumsum(rng.integers(1, 2 * LENGTH, len(marginals)))
    inputs[f"Ragged, 1 to {2 * LENGTH - 1}"] = np.split(tokens, cuts[cuts < len(tokens)])
    decode = partial(hr.decode_sequences, constraint=sequences.bio(tags), n_jobs=1)
    times = best_times({name: partial(decode, rows) for name, rows in inputs.items()}, repeats)
    return {name: f"{1e9 * seconds / len(tokens):.0f} ns" for name, seconds in times.items()}


def main():
    tokens, repeats = (10_000, 1) if options(__doc__).parse_args().quick else (1_000_000, 3)
    rng, speeds, lengths = np.random.default_rng(0), [], []
    for tags in (tag_names(4), tag_names(18)):
        for scores in (noisy, peaked):
            marginals = scores(rng, tokens // LENGTH, len(tags))
            case = {"Tags": len(tags), "Scores": scores.__name__}
            speeds.append(case | against_numpy(marginals, tags, repeats))
            lengths.append(case | against_length(marginals, tags, rng, repeats))
    publish("solvers", "viterbi hardware", hardware())
    publish("solvers", "viterbi", table(speeds))
    publish("solvers", "length", table(lengths))


if __name__ == "__main__":
    main()
