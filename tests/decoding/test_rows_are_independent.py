import numpy as np
import pytest

import hierisk as hr
from hierisk.constraints import Size
from hierisk.decoding import problem
from tests import cases


@pytest.mark.parametrize("posterior", [np.asarray, hr.Conditionals])
@pytest.mark.parametrize(
    ("name", "kind"),
    [
        (name, kind)
        for name in cases.LOSSES
        for kind in ("forest", "and-dag", "or-dag")
        if cases.loss_applies(name, kind)
    ],
)
def test_threads_chunks_and_neighbours_change_nothing(name, kind, posterior, monkeypatch):
    rng = cases.seeded("rows", name, kind)
    parents, rule = cases.graph_of_kind(rng, kind, 7)
    h, loss = cases.hierarchy(parents, rule), cases.random_loss(rng, name, parents)[0]
    values = cases.random_conditionals(rng, 6, 7)
    if "sqrt" in name:
        values = hr.Softmax(cases.random_distributions(rng, 6, 7), range(7)).marginals(h)

    def decode(rows, n_jobs):
        decision = hr.decode(posterior(values[rows]), h, loss, Size(max=5), n_jobs=n_jobs)
        return np.column_stack([decision.labels, decision.risk, decision.optimal])

    together = decode(slice(None), 1)
    assert np.array_equal(decode(slice(4, 0, -1), 1), together[4:0:-1])
    assert decode(slice(0), 1).shape == (0, 9)
    monkeypatch.setattr(problem, "DENSE_CELLS", 1)
    assert np.array_equal(decode(slice(None), 3), together)
