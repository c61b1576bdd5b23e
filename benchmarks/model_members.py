"""What each member adds to the fast model's AU(PRC), on validation rows."""

from dataclasses import replace

import numpy as np
from clus import PUBLISHED, area, split_for_tuning
from common import options, publish, table

import hierisk as hr
from hierisk.estimators.builtin.blend import MemberScores


def measure(name):
    """The area of the blend, and its change as each member's share goes to the other two."""
    (X, y), (X_valid, y_valid), h = split_for_tuning(name)
    model = hr.HierarchicalClassifier(h, fast=True, random_state=0).fit(X, y)
    whole, areas = model.model_, []
    for kept in (np.ones(3), *(1 - np.eye(3))):
        mix = whole.members.blend.mix * kept
        blend = replace(whole.members.blend, mix=mix / mix.sum())
        model.model_ = replace(whole, members=replace(whole.members, blend=blend))
        areas.append(area(y_valid, model.predict_proba(X_valid), h))
    print(name, np.round(areas, 4), flush=True)
    return areas[0], *np.subtract(areas[1:], areas[0])


def row(name, areas):
    changes = zip(MemberScores._fields, areas[1:], strict=True)
    return {"Set": name, "All": f"{areas[0]:.4f}", **{f"No {k}": f"{v:+.4f}" for k, v in changes}}


if __name__ == "__main__":
    names = ["Enron"] if options(__doc__).parse_args().quick else list(PUBLISHED)
    results = list(map(measure, names))
    rows = [*map(row, names, results), row("Mean", np.mean(results, axis=0))]
    publish("models", "members", table(rows))
