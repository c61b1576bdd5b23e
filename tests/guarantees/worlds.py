"""Rows with a known source, and the measures written out on sets."""

import numpy as np

import hierisk as hr
from hierisk.guarantees import AllCorrect, AllFound, Precision, Recall, SelectiveAccuracy
from tests import cases

KINDS = [Recall, Precision, AllCorrect, AllFound]
EVERY_KIND = [*KINDS, SelectiveAccuracy]
PETS = hr.Hierarchy.from_paths(["cat/tabby", "cat/siamese", "dog/husky", "dog/beagle"])


def measure(kind, truth, on, costs=None):
    """NaN if the row does not count."""

    def weight(nodes):
        return len(nodes) if costs is None else sum(costs[node] for node in nodes)

    whole = weight(truth if kind in (Recall, AllFound) else on)
    if not whole and kind is not AllCorrect:
        return np.nan
    if kind in (Recall, Precision):
        return weight(truth & on) / whole
    return weight(truth - on if kind is AllFound else on - truth) == 0


def measures(kind, truth, labels, costs=None):
    pairs = zip(cases.as_sets(truth), cases.as_sets(labels), strict=True)
    return np.array([measure(kind, *pair, costs) for pair in pairs], float)


def drawn(rng, joints, count):
    """A truth from each row's joint."""
    picks = [joint[rng.choice(len(joint), p=[p for _, p in joint])][0] for joint in joints]
    return cases.as_matrix(picks, count)


def pets(rows, seed=0, noise=1.0, empty=0):
    """Incoherent, overconfident scores of several labels a row, and their truth.

    The share `empty` of the rows have no true label.
    """
    rng = np.random.default_rng(seed)
    leaves = rng.random((rows, len(PETS.leaves))) < 0.4
    leaves[~leaves.any(axis=1), 0] = True
    leaves[: int(empty * rows)] = False
    truth = leaves @ PETS.encode(PETS.leaves)
    logits = 2 * (2 * truth - 1 + rng.normal(0, noise, truth.shape))
    return 1 / (1 + np.exp(-logits)), truth
