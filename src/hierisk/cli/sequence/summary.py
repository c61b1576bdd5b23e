"""The closing report of `hierisk sequence`."""

import numpy as np

from hierisk.decoding.job import checked_seconds
from hierisk.decoding.sequence.decision import SequenceDecision
from hierisk.decoding.sequence.searches import choose_search
from hierisk.errors import counted
from hierisk.io.sequences import Sequences
from hierisk.posterior.sequence.rows import Rows
from hierisk.spaces.sequence.rule import Rule


def summarise(sequences: Sequences, rule: Rule | None, decision: SequenceDecision) -> str:
    tokens, symbols = sequences.values.shape
    lines = [
        f"Decoded {counted(len(decision), 'sequence')} of {counted(tokens, 'token')} in all, "
        f"over {counted(symbols, 'symbol')}; {decision.optimal.sum():,} proven optimal."
    ]
    if rule is not None:
        invalid = counted(_invalid_by_argmax(sequences, rule, decision), "sequence")
        lines.append(f"The argmax would have left {invalid} invalid.")
    return "\n".join(
        [*lines, f"Mean risk: {decision.risk.mean():.6f}", f"Method: {decision.method}"]
    )


def _invalid_by_argmax(sequences: Sequences, rule: Rule, decision: SequenceDecision) -> int:
    """Where the argmax is not the output, it is valid if a search with no other choice finds it."""
    best, lengths = sequences.values.argmax(axis=1), sequences.lengths
    owners = np.repeat(np.arange(len(lengths)), lengths)
    doubtful = np.bincount(owners, best != decision._ranked_labels[0], len(lengths)) > 0
    if not doubtful.any():
        return 0
    only = np.where(best[doubtful[owners], None] == np.arange(len(sequences.symbols)), 0.0, -np.inf)
    starts = np.concatenate([[0], np.cumsum(lengths[doubtful])])
    rows = Rows(only, starts, sequences.symbols, None)
    found = choose_search(rule, rows, None, checked_seconds(None)).run(only, starts, 1)
    return int(np.isneginf(found.value[0]).sum())
