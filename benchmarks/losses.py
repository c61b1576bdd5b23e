"""The time per row of each loss on one thread, with Hamming and HiGHS for scale."""

from functools import partial

import numpy as np
from common import (
    best_times,
    hardware,
    highs_solver,
    load_scores,
    options,
    peer_risks,
    publish,
    some_rows,
    table,
)
from scipy import sparse

import hierisk as hr
from hierisk import constraints, losses

MAX_SIZE = 10
MISSES = (1, 4, 16)
EVERY_SET = {
    "Hamming": losses.Hamming(),
    "H-loss": losses.HLoss(),
    "Matching": losses.Matching(),
    "Ranking": losses.Ranking(),
    "0/1": losses.ZeroOne(),
    "Top 10": losses.TopK(10),
    "F1, approximate": losses.FBeta(method="approximate"),
}
TREES_ONLY = {
    "F1, exact": losses.FBeta(method="exact"),
    "Tree distance": losses.TreeDistance(),
    "Cai-Hofmann": losses.TreeDistance(costs="split"),
}
ALSO_WITH_MAX_REPAIR = ("H-loss", "Matching", "Ranking")
SLOW_ON_TREE = {"F1, exact": 100}
SLOW_ON_DAG = {"H-loss": 60, "Matching": 4, "0/1": 12, "Top 10": 200}


def decoder(scores, h, loss, **settings):
    hr.decode(scores[:1], h, loss, n_jobs=1, **settings)  # Compiles, or loads the cache.
    return partial(hr.decode, scores, h, loss, n_jobs=1, **settings)


def timed(calls, repeats):
    """For each named decoder, its least seconds per row and its decision."""
    decisions = {}

    def keep(name):
        decisions[name] = calls[name]()

    seconds = best_times({name: partial(keep, name) for name in calls}, repeats)
    return {name: (seconds[name] / len(d.risk), d) for name, d in decisions.items()}


def each_loss(scores, h, repeats):
    slow = SLOW_ON_TREE if h.is_tree else SLOW_ON_DAG
    quick_calls, slow_calls = {}, {}
    for name, loss in (EVERY_SET | (TREES_ONLY if h.is_tree else {})).items():
        rows = some_rows(scores, slow.get(name, len(scores)))
        calls = slow_calls if name in slow else quick_calls
        calls[name] = decoder(rows, h, loss)
        if name in ALSO_WITH_MAX_REPAIR:
            calls[f'{name}, `repair="max"`'] = decoder(rows, h, loss, repair="max")
    results = timed(quick_calls, repeats) | timed(slow_calls, 1)
    for name, (seconds, decision) in results.items():
        yield {
            "Loss": name,
            "Rows": len(decision.risk),
            "µs per row": f"{seconds * 1e6:,.1f}",
            "Times Hamming": f"{seconds / results['Hamming'][0]:,.1f}",
            "Proven optimal": f"{decision.optimal.mean():.0%}",
            "`method`": decision.method,
        }


def size_limit(scores, h, miss, repeats):
    loss = losses.Hamming(miss=miss)
    ours = decoder(scores, h, loss, constraints=constraints.Size(max=MAX_SIZE))
    theirs = partial(peer_risks, highs_solver(h, MAX_SIZE), scores, miss)
    np.testing.assert_allclose(theirs(), ours().risk, rtol=1e-7, err_msg="HiGHS disagrees")
    seconds = best_times({"hierisk": ours, "HiGHS": theirs}, repeats)
    binds = hr.decode(scores, h, loss).labels.sum(axis=1) > MAX_SIZE
    return {
        "miss": miss,
        "Rows": len(scores),
        "Limit binds": f"{binds.mean():.0%}",
        **{f"{name}, µs per row": f"{s / len(scores) * 1e6:,.1f}" for name, s in seconds.items()},
        "HiGHS / hierisk": f"{seconds['HiGHS'] / seconds['hierisk']:,.0f}",
    }


def approximate_f1(scores, h, repeats):
    forms = {"dense": scores, "sparse": sparse.csr_array(scores)}
    loss = losses.FBeta(method="approximate")
    results = timed({name: decoder(form, h, loss) for name, form in forms.items()}, repeats)
    np.testing.assert_allclose(results["sparse"][1].risk, results["dense"][1].risk)
    for name, (seconds, _) in results.items():
        yield {"Input": name, "Rows": len(scores), "ms per row": f"{seconds * 1e3:.3f}"}


def main():
    quick = options(__doc__).parse_args().quick
    rows, copies, highs_rows, repeats = (2, 1, 2, 1) if quick else (1000, 10, 100, 5)
    (tree_scores, tree), (dag_scores, dag) = load_scores("eisen_FUN"), load_scores("eisen_GO")
    tree_scores, dag_scores = some_rows(tree_scores, rows), some_rows(dag_scores, rows)
    sample = some_rows(tree_scores, highs_rows)
    # On few rows the fixed cost of a call would slow Hamming, and flatter every ratio to it.
    tree_scores = np.tile(tree_scores, (copies, 1))

    publish("losses", "hardware", hardware("scipy"))
    publish("losses", "tree", table(list(each_loss(tree_scores, tree, repeats))))
    publish("losses", "dag", table(list(each_loss(dag_scores, dag, repeats))))
    publish("losses", "size", table([size_limit(sample, tree, m, min(repeats, 2)) for m in MISSES]))
    publish("losses", "f1", table(list(approximate_f1(dag_scores, dag, repeats))))


if __name__ == "__main__":
    main()
