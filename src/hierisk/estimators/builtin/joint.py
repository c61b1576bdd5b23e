"""The forest's joint, tilted towards the blend's better marginals."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Array, Matrix, csr_parts, frozen
from hierisk._core.jit import kernel

_STEPS = 25


def tilted(weights: Matrix, labelings: Matrix, marginals: Array) -> Matrix:
    """Mirror descent on the squared gap between the joint's marginals and the given ones."""
    pointers, outcomes, start = csr_parts(weights)
    moved = _descend(pointers, outcomes, start.copy(), *csr_parts(labelings)[:2], frozen(marginals))
    return sparse.csr_array((moved, outcomes.copy(), pointers.copy()), weights.shape)


@kernel
def _descend(
    pointers: Array, outcomes: Array, weights: Array, starts: Array, nodes: Array, marginals: Array
) -> Array:
    gap, pull = np.empty(marginals.shape[1]), np.empty(len(starts))
    for row in range(len(marginals)):
        own, chances = (
            outcomes[pointers[row] : pointers[row + 1]],
            weights[pointers[row] : pointers[row + 1]],
        )
        for _ in range(_STEPS):
            for node in range(len(gap)):
                gap[node] = marginals[row, node]
            for place, outcome in enumerate(own):
                for node in nodes[starts[outcome] : starts[outcome + 1]]:
                    gap[np.uint32(node)] -= chances[place]
            mean = square = size = 0.0
            for place, outcome in enumerate(own):
                total = 0.0
                for node in nodes[starts[outcome] : starts[outcome + 1]]:
                    total += gap[np.uint32(node)]
                pull[place] = total
                mean += chances[place] * total
                square += chances[place] * total * total
                size += chances[place] * (starts[outcome + 1] - starts[outcome])
            # The mean size bounds the curvature, and the spread keeps one step from overshooting.
            length = 1 / max(size / 4, np.sqrt(max(square - mean * mean, 0.0)), 0.25)
            total = 0.0
            for place in range(len(own)):
                chances[place] *= np.exp(min(length * (pull[place] - mean), 2.0))
                total += chances[place]
            for place in range(len(own)):
                chances[place] /= total
    return weights
