"""Simulated rows whose exact posterior is known. The draws use nothing from the library."""

import numpy as np
from scipy import sparse, special

import hierisk as hr
from hierisk.calibration.marginal import Calibrated
from hierisk.inputs.truth import BoundTruth
from hierisk.posterior.kinds import bind
from hierisk.shift import HeldOut, Tally

CLASSES = [f"{clade}/{kind}" for clade in "abcd" for kind in "123"]
TREE = hr.Hierarchy.from_paths(CLASSES, sep="/")
PATHS = np.array([[name.startswith(node) for node in TREE.nodes] for name in CLASSES])
EVEN = np.full(len(CLASSES), 1 / len(CLASSES))
SKEWED = np.array([0.4, 0.25, 0.1, 0.1, 0.05, 0.05, 0.02, 0.02, 0.01, 0, 0, 0])


def class_scores(random, rows, mix=EVEN, *, power=1.0, unknown=0.0, strengths=2.2):
    """A softmax that is exact under an even mix, and the labels. `unknown` rows have no class."""
    true, strengths = random.choice(len(CLASSES), rows, p=mix), np.broadcast_to(strengths, len(mix))
    evidence = random.normal(size=(rows, len(CLASSES)))
    evidence[np.arange(rows), true] += strengths[true] * (random.random(rows) >= unknown)
    scores = special.softmax(power * strengths * (evidence - strengths / 2), axis=1)
    return hr.Softmax(scores, CLASSES), PATHS[true]


def one_class(*arguments, **options):
    scores, labels = class_scores(*arguments, **options)
    return bind(scores, TREE, "isotonic"), labels


FOREST = hr.Hierarchy.from_paths(["a/1", "a/2", "b/1", "b/2"], sep="/")
LEAVES = ["a/1", "a/2", "b/1", "b/2"]
STATES = np.array([[code >> bit & 1 for bit in range(4)] for code in range(16)])
LABELINGS = STATES @ np.array([[leaf.startswith(n) for n in FOREST.nodes] for leaf in LEAVES]) > 0
TILT = (2.0, 0, -1.5, 0)


def chances(tilt=(0, 0, 0, 0)):
    """Of each set of leaves. The labels a/1 and b/2 tend to come together."""
    return special.softmax(STATES @ (np.array(tilt) - 1.5) + 1.5 * STATES[:, 0] * STATES[:, 3])


def label_scores(random, rows, tilt=(0, 0, 0, 0)):
    """Marginals that are exact without a tilt, and the labels."""
    true = random.choice(len(STATES), rows, p=chances(tilt))
    evidence = 1.8 * STATES[true] + random.normal(size=(rows, 4))
    joint = special.softmax(np.log(chances()) + 1.8 * (evidence - 0.9) @ STATES.T, axis=1)
    return joint @ LABELINGS, LABELINGS[true]


def many_labels(*arguments):
    marginals, labels = label_scores(*arguments)
    return Calibrated(marginals, FOREST, bind(marginals, FOREST, "isotonic").origin), labels


def truth_of(posterior, labels):
    return BoundTruth.complete(sparse.csr_array(labels), posterior.hierarchy)


def summary(posterior, labels):
    return HeldOut.of(posterior, truth_of(posterior, labels))


def tally(posterior, labels):
    return Tally.of(posterior)


def mistakes(posterior, labels):
    return ((posterior.marginals > 0.5) != labels).sum(axis=1).mean()
