"""Draw the pictures of the manual from invented data: python examples/pictures.py [FOLDER]."""

import sys
from pathlib import Path

import numpy as np
import polars as pl

import hierisk as hr

EXAMPLES = Path(__file__).parent


def simulated(h, rows=2_000):
    """True labels, and the scores of a model that is too sure of the lower levels."""
    random = np.random.default_rng(0)
    truth, scores = np.zeros((rows, len(h)), dtype=bool), np.zeros((rows, len(h)))
    for column, node in enumerate(h.nodes):
        above = [h.index(parent) for parent in h.parents(node)]
        chance = random.beta(0.4, 0.5, rows)
        truth[:, column] = truth[:, above].all(axis=1) & (random.random(rows) < chance)
        scores[:, column] = scores[:, above].prod(axis=1) * chance ** (0.6 if above else 1)
    return truth, scores


def displays():
    h = hr.read_hierarchy(EXAMPLES / "products.hierarchy.txt")
    products = pl.read_csv(EXAMPLES / "products.scores.csv")
    earbuds = products.filter(id="earbuds")
    truth, scores = simulated(h)
    decoder = hr.Decoder(h, guarantee=hr.guarantees.Recall(0.9)).fit(scores, truth)
    return {
        "guarantee": hr.plot.GuaranteeDisplay.from_decoder(decoder),
        "decision": hr.plot.DecisionDisplay.from_posterior(earbuds, h),
        "risk-size": hr.plot.RiskSizeDisplay.from_posterior(earbuds, h),
        "miss-weight": hr.plot.MissWeightDisplay.from_predictions(truth, scores, h),
        "reliability": hr.plot.ReliabilityDisplay.from_predictions(truth, scores, h),
        "expected-loss": hr.plot.ExpectedLossDisplay.from_predictions(truth, scores, h),
    }


def main(folder=EXAMPLES.parent / "docs" / "images"):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, display in displays().items():
        dpi = 160 if name == "decision" else 100
        display.figure_.savefig(Path(folder, f"{name}.png"), dpi=dpi, metadata={"Software": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
