"""How often each position's likeliest symbol breaks a rule."""

from __future__ import annotations

import numpy as np

from hierisk._core.arrays import Array
from hierisk.decoding.job import checked_seconds
from hierisk.decoding.sequence.decision import SequenceDecision
from hierisk.decoding.sequence.searches import choose_search
from hierisk.posterior.sequence.rows import Rows
from hierisk.spaces.sequence.rule import Rule


def invalid_argmax(scores: Array, starts: Array, rule: Rule, decision: SequenceDecision) -> int:
    """The number of rows whose argmax the rule refuses. `scores` is (tokens, symbols).

    Where the argmax is not the decision, it is valid if a search with no other choice finds it.
    """
    best, lengths = scores.argmax(axis=1), np.diff(starts)
    owners = np.repeat(np.arange(len(lengths)), lengths)
    changed = best != np.concatenate(decision.labels, axis=None)
    doubtful = np.bincount(owners, changed, len(lengths)) > 0
    if not doubtful.any():
        return 0
    only = np.where(best[doubtful[owners], None] == np.arange(scores.shape[1]), 0.0, -np.inf)
    starts = np.concatenate([[0], np.cumsum(lengths[doubtful])])
    rows = Rows(only, starts, tuple(decision.nodes), None)
    found = choose_search(rule, rows, None, checked_seconds(None)).run(only, starts, 1)
    return int(np.isneginf(found.value[0]).sum())
