"""How often, and by how much, CSSA misses the best prediction of a fixed size."""

from itertools import product

from common import SCORE_SETS, load_scores, options, publish, some_rows, table

import hierisk as hr
from hierisk import constraints, losses

SIZES = (5, 10, 20, 50)
COSTS = ("uniform", "split")
DAG_ROWS = 100
# The exact reference takes from half a second to several seconds per row in these cases.
FEWER_DAG_ROWS = {("split", 20): 16, ("split", 50): 0}
ROUNDING = 1e-9


def against_optimum(scores, h, costs, size):
    problem = (scores, h, losses.Hamming(costs=costs), constraints.Size(size, size))
    greedy, exact = hr.decode(*problem, method="cssa"), hr.decode(*problem)
    excess = greedy.risk / exact.risk - 1
    missed = excess > ROUNDING
    assert exact.optimal.all(), "the reference is not proven"
    assert excess.min() > -ROUNDING, "CSSA beats the optimum"
    assert not greedy.optimal[missed].any(), "CSSA calls a miss optimal"
    return {
        "costs": costs,
        "Size": size,
        "Rows": len(scores),
        "Missed": f"{missed.mean():.1%}",
        "Mean excess of a miss": f"{excess[missed].mean():.2%}" if missed.any() else "",
        "Worst excess": f"{excess.max():.2%}" if missed.any() else "",
        "Proven optimal": f"{greedy.optimal.mean():.1%}",
    }


def main():
    quick = options(__doc__).parse_args().quick
    for name in SCORE_SETS:
        scores, h = load_scores(name)
        rows = []
        for case in product(COSTS, SIZES):
            count = len(scores) if h.is_tree else FEWER_DAG_ROWS.get(case, DAG_ROWS)
            if count:
                rows.append(against_optimum(some_rows(scores, 2 if quick else count), h, *case))
        publish("solvers", name, table(rows))


if __name__ == "__main__":
    main()
