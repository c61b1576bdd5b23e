"""Compiles what a decoder needs, by decoding made-up rows in each form that it may be given.

Which kernels run depends on the scores too, so the rows range from empty to contested.
"""

from __future__ import annotations

import string
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Array, frozen
from hierisk._core.jit import compiling
from hierisk.calibration.softmax import SoftmaxMap
from hierisk.calibration.sources import MATRIX, PARTIAL, Source
from hierisk.decoding.prepared import prepare
from hierisk.errors import HieriskError, holding_back
from hierisk.posterior.kinds import Conditionals, LocalSoftmax, Outcomes, Softmax
from hierisk.posterior.sequence.kinds import Chain
from hierisk.posterior.sequence.rows import as_symbols
from hierisk.solvers.branching import BRANCH_AND_BOUND
from hierisk.solvers.listed import LEAST_NODES
from hierisk.spaces.constraints import Exclusive, Size
from hierisk.spaces.hierarchy import Hierarchy, flat_hierarchy
from hierisk.spaces.propagate import lift, lineages
from hierisk.spaces.sequence.rule import Rule

if TYPE_CHECKING:
    from hierisk.decoding.decision import Decision
    from hierisk.decoding.decoder import Decoder

_ROWS, _LABELS, _SECONDS_A_ROW = 8, 40, 0.01
_KINDS = (MATRIX, "Softmax", PARTIAL, "Conditionals", "LocalSoftmax", "Outcomes")
_ALPHABETS = ((0, 1), tuple(string.digits), tuple(string.printable))
_LENGTHS = (8, *range(1, 65))

_Form = Callable[[Array], Any]
_DENSE, _SPARSE, _READ_ONLY, _BY_COLUMN = (
    [partial(form, dtype=dtype) for dtype in (np.float64, np.float32)]
    for form in (np.array, sparse.csr_array, frozen, np.asfortranarray)
)


def warm_up(decoder: Decoder) -> None:
    with compiling(), holding_back([]):
        twin = _without_checks(decoder)
        found = _on_sequences(twin) if isinstance(twin.h, Rule) else _on_labels(twin)
        graph = twin.h.graph if isinstance(twin.h, Hierarchy) else None
        is_hard = graph and not graph.is_forest and (graph.any_parent or twin.constraints)
        if is_hard or any(BRANCH_AND_BOUND in each.method.solvers for each in found):
            _search(type(twin))


def _search(decoder: type[Decoder]) -> None:
    """Few rows need all the steps of an integer program, so these are made to."""
    triangle = [Exclusive(pair) for pair in ((0, 1), (1, 2), (0, 2))]
    decoder(flat_hierarchy(3, None), constraints=triangle).decode([[0.9, 0.91, 0.92]])
    diamond = Hierarchy.from_edges([(0, 1), (0, 2), (1, 3), (2, 3)])
    sized = decoder(diamond, constraints=Size(min=2, max=2))
    for each in (sized, sized.replace(method="cssa")):  # which a row that runs out of time takes
        each.decode([[0.1, 0.2, 0.3, 0.9]])


def _without_checks(decoder: Decoder) -> Decoder:
    """A twin that takes scores unlike those that it was fitted on, and gives up hard rows early."""
    twin, fitted = decoder.replace(time_limit=_SECONDS_A_ROW, n_jobs=1), decoder._prepared.fitted
    if fitted is not None and not isinstance(decoder.h, Rule):
        calibration = fitted.calibration.without_profiles().in_node_order()
        sources = tuple(
            replace(each, squash=each.squash and replace(each.squash, outside=0, negative=None))
            for each in calibration.sources
        )
        fitted = replace(fitted, calibration=replace(calibration, sources=sources))
        twin._prepared = prepare(twin._prepared.settings, fitted, decoder._prepared.certificate)
    return twin


def _accepted(attempts: Iterable[Callable[[], Decision]], first: bool = False) -> list[Decision]:
    """A decoder may refuse some forms of scores. If it refuses all, it says why."""
    found, refusals = [], []
    for attempt in attempts:
        try:
            found.append(attempt())
        except HieriskError as error:
            refusals.append(error)
        if first and found:
            break
    if not found:
        raise refusals[0]
    return found


def _options(decoder: Decoder, rows: int) -> dict[str, Any]:
    groups = () if decoder.guarantee is None else decoder.guarantee_.groups
    return {"groups": [groups[0]] * rows} if groups else {}


def _on_labels(decoder: Decoder) -> list[Decision]:
    if fitted := decoder._prepared.fitted:
        spaces, models = [fitted.calibration.hierarchy], [fitted.calibration.sources]
    else:
        spaces = _flat_spaces(decoder) if decoder.h is None else [decoder.h]
        models = [(Source(None, kind),) for kind in _KINDS]
    learnt = fitted and fitted.calibration.map

    def attempt(h: Hierarchy, sources: tuple[Source, ...], form: _Form, rows: slice) -> Decision:
        each = {s.name: _scores(s, h, learnt, lambda values: form(values[rows])) for s in sources}
        scores = each if decoder.models else each[None]
        options = _options(decoder, rows.stop - rows.start)
        decision = decoder.decode(scores, **options)
        decision.most_specific()
        h.is_valid(decision.labels)
        if rows.stop - rows.start == 1:
            decoder.decode_one(scores, group=options.get("groups", [None])[0])
        if decoder.loss.ranks and not (decoder.constraints or decoder.guarantee):
            decoder.rank(scores)
        # No frame is made of it, since Polars would then hang in a forked worker.
        decoder.decode(scores, review=True, **options)
        return decision

    batch, alone = slice(0, _ROWS), [slice(row, row + 1) for row in range(_ROWS)]
    cases = [
        *product(_DENSE + _SPARSE, [batch, alone[-1]]),
        *product(_READ_ONLY + _BY_COLUMN, [slice(1, 3)]),
        *product(_DENSE[:1], alone[:-1]),
    ]
    return _accepted(
        partial(attempt, *model, *case) for model in product(spaces, models) for case in cases
    )


def _flat_spaces(decoder: Decoder) -> list[Hierarchy]:
    """Without a hierarchy, the labels may be those that the loss or the constraints speak of."""
    settings = [
        each for part in (decoder.loss, *decoder.constraints) for each in vars(part).items()
    ]
    costs = [[*each] for name, each in settings if isinstance(each, dict) and name[0] != "_"]
    named = [node for name, each in settings if name in ("nodes", "_names") for node in each or ()]
    sizes = [len(each) for name, each in settings if isinstance(each, tuple) and name[0] != "_"]
    sizes += [len(each[0]) for name, each in settings if name == "coefficients"]
    padded = ([*dict.fromkeys([*named, *range(size)])] for size in (*sizes, _LABELS, LEAST_NODES))
    return [flat_hierarchy(len(nodes), nodes) for nodes in (*costs, *padded) if nodes]


def _scores(source: Source, h: Hierarchy, learnt: Any, form: _Form) -> Any:
    """Made-up rows of one model's scores."""
    graph, is_softmax = h.graph, isinstance(learnt, SoftmaxMap)
    if source.kind == "Conditionals":
        return Conditionals(form(_marginals(h)))
    if source.kind == "LocalSoftmax":
        family, logits = graph.first_parent + 1, _weights(len(h)) + 1e-3
        totals = np.array([np.bincount(family, row) for row in logits])
        return LocalSoftmax(form(logits / totals[:, family]))
    ends = learnt.classes if is_softmax else None
    ends = np.flatnonzero(graph.is_leaf) if ends is None else ends
    if source.kind == "Outcomes":
        labelings = learnt.labelings if is_softmax else lineages(ends[:_LABELS], graph)
        return Outcomes(labelings, form(_shares(labelings.shape[0])))
    if source.kind != MATRIX:
        is_partial = source.kind == PARTIAL
        shares = _shares(len(ends)) * (0.9 if is_partial else 1)
        return Softmax(form(shares), h.resolver.named(ends), partial=is_partial)
    values = _marginals(h) if source.nodes is None else _weights(len(source.nodes))
    if (squash := source.squash) is None:
        return form(values)
    spread = squash.centre + squash.scale * 8 * (values - 0.5)
    scores = np.exp(spread) if squash.logarithmic else spread
    return form(np.where(values > 0, scores, 0) if squash.has_gaps else scores)


def _weights(width: int) -> Array:
    """An empty row, and then rows with more and more high scores. One row has no zeros."""
    random, values = np.random.default_rng(0), np.zeros((_ROWS, width))
    for row, count in enumerate(np.geomspace(1, _LABELS, _ROWS - 1).astype(int), 1):
        columns = random.choice(width, min(count, width), replace=False)
        values[row, columns] = random.uniform(0.6 / row**2, 1, len(columns))
    values[_ROWS // 2] = np.maximum(values[_ROWS // 2], 0.01 / width)
    return values


def _shares(width: int) -> Array:
    values = _weights(width)
    values[0, 0] = 1
    return values / values.sum(axis=1, keepdims=True)


def _marginals(h: Hierarchy) -> Array:
    """Every other row is coherent. In the rest, parents score less than their children."""
    own = _weights(len(h))
    values = np.asarray(lift(own, h.graph))
    values[1::2] = np.maximum(own, values / 3)[1::2]
    return values


def _on_sequences(decoder: Decoder) -> list[Decision]:
    fitted = decoder._prepared.fitted
    known = fitted.calibration.symbols if fitted else decoder.h.own_symbols

    def attempt(symbols: Any, length: int, rows: int = 1, form: _Form = np.array) -> Decision:
        names, alphabets = as_symbols(symbols)
        random, width = np.random.default_rng(0), len(names or ())
        values = random.dirichlet(np.ones(width), (rows, len(alphabets) if alphabets else length))
        if alphabets:
            values *= [[name in alphabet for name in names or ()] for alphabet in alphabets]
            values /= values.sum(axis=2, keepdims=True)
        decision = _accepted(
            partial(_decode_sequences, decoder, scores, rows, options)
            for scores, options in _sequence_forms(form(values), symbols)
        )[0]
        shapes.append((symbols, length))
        return decision

    # A rule does not say which lengths it allows, nor always which symbols.
    shapes: list[tuple[Any, int]] = []
    guesses = product([known] if known else _ALPHABETS, _LENGTHS)
    _accepted((partial(attempt, *guess) for guess in guesses), first=True)
    return _accepted(
        partial(attempt, *shapes[0], *case) for case in product((1, _ROWS), _DENSE + _BY_COLUMN)
    )


def _sequence_forms(values: Array, symbols: Any) -> Iterator[tuple[Any, dict[str, Any]]]:
    mask, links = np.ones(values.shape[:2], bool), np.eye(values.shape[2])
    for logits in (None, True):
        yield list(values), {"symbols": symbols, "logits": logits}
        yield values, {"symbols": symbols, "logits": logits, "mask": mask}
    yield Chain(list(values), links, symbols=symbols), {}


def _decode_sequences(
    decoder: Decoder, scores: Any, rows: int, options: dict[str, Any]
) -> Decision:
    decision = decoder.decode(scores, **options, **_options(decoder, rows))
    decision.to_symbols()
    if decoder.h.scheme is not None:
        decision.to_spans()
    return decision
