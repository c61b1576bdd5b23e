"""How well the doubt puts wrong rows first, beside the risk and the number of labels."""

import numpy as np
from common import options, publish, table
from decision_quality import load
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

import hierisk as hr
from hierisk import losses

SETS = ("eisen_FUN", "eisen_GO", "GORetriever MF", "20 Newsgroups", "CIFAR-100")
OVERCONFIDENT = ("GORetriever MF",)
LOSSES = {"Hamming": losses.Hamming(), "`miss=4`": losses.Hamming(miss=4)}


def area(is_wrong, order):
    return f"{roc_auc_score(is_wrong, order):.2f}" if 0 < is_wrong.mean() < 1 else "-"


def measure(task, loss, fitted=False):
    decoder = hr.Decoder(task.h, loss, n_jobs=1)
    if fitted:
        held_out, task = (task.take(np.arange(first, len(task), 2)) for first in (0, 1))
        decoder.fit(held_out.posterior, held_out.truth)
    d = decoder.decode(task.posterior, review=True)
    sizes = d.labels.sum(axis=1)
    wrong = losses.FBeta()(task.truth, d.labels, task.h) > 0.5
    has_false = losses.Hamming(miss=0)(task.truth, d.labels, task.h) > 0
    return {
        "Wrong rows": f"{wrong.mean():.0%}",
        "Doubt": area(wrong, d.doubt),
        "Risk": area(wrong, d.risk),
        "Most labels": area(wrong, sizes),
        "Fewest labels": area(wrong, -sizes),
        "Correlation with size: doubt, risk": ", ".join(
            f"{spearmanr(sizes, order).statistic:+.2f}" for order in (d.doubt, d.risk)
        ),
        "Any false positive: doubt, risk": f"{area(has_false, d.doubt)}, {area(has_false, d.risk)}",
    }


def main():
    quick, rows = options(__doc__).parse_args().quick, []
    for name in SETS[: 1 if quick else None]:
        task = load(name)
        task = task.take(np.arange(100)) if quick else task
        rows += [
            {"Set": name + ", fitted" * fitted, "Loss": key} | measure(task, loss, fitted)
            for fitted in ((False, True) if name in OVERCONFIDENT else (False,))
            for key, loss in LOSSES.items()
        ]
    publish("decision-quality", "doubt", table(rows))


if __name__ == "__main__":
    main()
