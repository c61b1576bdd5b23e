"""What unlabelled rows say beside the held-out ones: the new mix, prevalences, and drift."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import scipy

from hierisk._core.arrays import Array, dense
from hierisk._core.display import Displayed, Listing, jsonable
from hierisk.errors import HieriskError, Option, counted, listing, warn
from hierisk.shift.adaptation import Adaptation, check_kind
from hierisk.shift.estimation import Estimate, estimate, old_shares, sampled_marginals
from hierisk.shift.summary import HeldOut, Moments, Tally
from hierisk.spaces.propagate import cap, lift

LEAST_ROWS = 20
_EVIDENCE = 0.05
"""The p-value below which a difference is acted on."""
_SURE = 0.01
"""The p-value below which a changed mix is ruled out as the whole of a difference."""
_MARGIN = 4
"""Bonferroni's factor for two tests, doubled since both rest on approximate distributions."""
_MOST_LACKING = 0.25
"""The share of a guarantee's allowed mistakes that new labels with no held-out row may take."""
_GRAM_ROWS, _MOST_MOVED = 500, 10
_Z95, _UNDERCONFIDENT = 1.96, 0.8


class Prevalence(NamedTuple):
    """The columns of a table with a row for each node."""

    node: tuple[Hashable, ...]
    estimate: Array
    low: Array
    high: Array


class Move(NamedTuple):
    node: Hashable
    old: float
    new: float
    low: float
    high: float


@dataclass(frozen=True, repr=False)
class Drift(Displayed):
    """Whether new rows are like the held-out ones.

    Attributes:
        detected: Whether `p_value` is at most `false_alarm_rate`.
        p_value: That of the hypothesis that both sets of rows come from one distribution.
        false_alarm_rate: How often drift is detected where there is none.
        explained_by_mix: Whether a changed mix accounts for how sure the new scores are. It is
            None if no drift was detected.
        moved: The nodes whose shares moved most: node, old, new, and the low and high of the new.
        shares: The same for every node.
        rows: The number of new rows.
        compared_rows: The number of rows that they were compared with.
        compared_with: "held-out", or "target" for the rows that the decoder was adapted to.
        guarantee_stands: False if drift was detected, since a guarantee is for rows like those it
            was certified for. It is None for a decoder without a guarantee.
        is_calibrated: Whether the scores are. If not, the shares in `moved` are rough.
    """

    detected: bool
    p_value: float
    false_alarm_rate: float
    explained_by_mix: bool | None
    moved: tuple[Move, ...]
    shares: tuple[Move, ...]
    rows: int
    compared_rows: int
    compared_with: str = "held-out"
    guarantee_stands: bool | None = None
    is_calibrated: bool = True

    @property
    def summary(self) -> str:
        """The verdict in words."""
        test = f"p = {self.p_value:.2g}, at a false-alarm rate of {self.false_alarm_rate:g}"
        old = counted(self.compared_rows, f"{self.compared_with} row")
        verdict = "Drift" if self.detected else "No drift"
        said = [
            f"{verdict} was detected between {counted(self.rows, 'new row')} and {old} ({test})."
        ]
        if self.detected:
            said.append(
                "A changed class mix explains it."
                if self.explained_by_mix
                else "A changed class mix does not explain it, so the new shares may be wrong too."
            )
        if self.guarantee_stands:
            said.append("Nothing shows that the guarantee has lost its footing.")
        elif self.guarantee_stands is not None:
            cure = "with them as the target" if self.explained_by_mix else "on labelled new rows"
            said.append(f"The guarantee does not cover these rows; fit again {cure}.")
        if not self.is_calibrated:
            said.append("The scores are not calibrated, so the shares are rough.")
        return " ".join(said)

    def __repr__(self) -> str:
        return str(self)

    def to_dict(self) -> dict[str, Any]:
        """The result as a dict that `json.dumps` takes."""
        lists = {key: [m._asdict() for m in getattr(self, key)] for key in ("moved", "shares")}
        return dict(jsonable({"summary": self.summary} | vars(self) | lists))

    def _listing(self) -> Listing:
        rows = [[str(node), *(f"{share:.1%}" for share in shares)] for node, *shares in self.moved]
        return Listing(Move._fields, rows, self.summary, numeric=Move._fields[1:])


def adapt(held_out: HeldOut, tally: Tally, mix: Estimate | None = None) -> Adaptation:
    """The adaptation to these rows. It changes nothing unless a test shows that the mix moved."""
    _check(held_out, tally, 0, "adapting")
    rows, old = counted(tally.rows, "new row"), old_shares(held_out, tally.hierarchy.graph)
    if tally.rows < LEAST_ROWS or (p_value := _mix_p_value(held_out.moments, tally)) > _EVIDENCE:
        said = (
            f"it takes at least {LEAST_ROWS} new rows to estimate a mix, not {tally.rows}"
            if tally.rows < LEAST_ROWS
            else f"the {rows} show no change in the class mix (p = {p_value:.2g})"
        )
        ones = np.ones(len(old) + 1)
        return Adaptation(held_out.is_softmax, ones, old, old, f"not adapted, since {said}")
    mix = mix or estimate(held_out, tally)
    found = _prevalence(tally, mix)
    moved = [found.node[node] for node in _moved(old, tally, found)[:3]]
    said = f"adapted to the class mix estimated from {rows}, in which {listing(moved)} moved most"
    if _unexplained_p_value(held_out, tally, found) < _SURE:
        said += "; a changed mix does not explain all that differs in them"
        warn(
            "a changed class mix does not explain all that differs in the new rows, as with new "
            "classes or another source, so the adapted probabilities may be off; fit on labelled "
            "new rows if you can"
        )
    return Adaptation(held_out.is_softmax, mix.factors, old, mix.shares, said, tally.moments)


def adapt_for_guarantee(held_out: HeldOut, tally: Tally, level: float) -> Adaptation:
    """As `adapt`, but it refuses rows that no weighting of the held-out ones could stand for."""
    _check(held_out, tally, LEAST_ROWS, "a guarantee for a new mix")
    mix = estimate(held_out, tally)
    if drift(held_out, tally, _SURE, mix=mix).explained_by_mix is False:
        raise HieriskError(
            "the rows of ",
            Option("target"),
            " differ from the held-out ones by more than their class mix, as with new classes or "
            "another source, so no guarantee carries over; fit on labelled rows like them",
        )
    found, h = adapt(held_out, tally, mix), tally.hierarchy
    lacking = (found.new - found.old).clip(0) * (held_out.positives == 0) * h.graph.is_leaf
    if lacking.sum() > _MOST_LACKING * (1 - level) * max(1, float(found.new @ h.graph.is_leaf)):
        most = np.argsort(-lacking)[: np.count_nonzero(lacking)]
        raise HieriskError(
            f"about {min(1, lacking.sum()):.0%} of the rows of ",
            Option("target"),
            f" have labels that no held-out row has, such as {listing(h.resolver.named(most))}, so "
            "no guarantee carries over; add held-out rows that have them",
        )
    return found


def prevalence(held_out: HeldOut, tally: Tally) -> Prevalence:
    """Each node's share at the new rows' source, with a 95% interval, if only the mix moved."""
    _check(held_out, tally, LEAST_ROWS, "estimating prevalence")
    if held_out.is_softmax and held_out.gain < _UNDERCONFIDENT:
        warn(
            "the probabilities were underconfident on the held-out rows, so these shares overstate "
            "the change in the mix; use a decoder that is calibrated"
        )
    return _prevalence(tally, estimate(held_out, tally))


def drift(
    held_out: HeldOut,
    tally: Tally,
    false_alarm_rate: float = 0.05,
    since: Adaptation | None = None,
    mix: Estimate | None = None,
) -> Drift:
    """Two tests, of the mean marginals and of the rows' entropy.

    They are against the rows that `since` was estimated from, or else against the held-out ones.
    """
    if not isinstance(false_alarm_rate, Real) or not 0 < false_alarm_rate < 1:
        fault = f" must lie between 0 and 1, not {false_alarm_rate!r}"
        raise HieriskError(Option("false_alarm_rate"), fault)
    _check(held_out, tally, LEAST_ROWS, "a test of drift")
    old, shares, name = held_out.moments, old_shares(held_out, tally.hierarchy.graph), "held-out"
    if since and since.rows:
        old, shares, name = since.rows, since.new, "target"
    change, variances = _differences(old, tally)
    noise = variances[-1] * (1 / old.rows + 1 / tally.rows)
    p_value = min(1.0, _MARGIN * min(_mix_p_value(old, tally), _two_sided(change[-1], noise)))
    found = _prevalence(tally, mix or estimate(held_out, tally))
    detected = bool(p_value <= false_alarm_rate)
    is_explained = _unexplained_p_value(held_out, tally, found) > false_alarm_rate
    verdict = detected, p_value, float(false_alarm_rate), bool(is_explained) if detected else None
    every = tuple(map(Move, found.node, *(each.tolist() for each in (shares, *found[1:]))))
    moved = tuple(every[node] for node in _moved(shares, tally, found))
    return Drift(*verdict, moved, every, tally.rows, old.rows, name)


def _check(held_out: HeldOut, tally: Tally, least: int, purpose: str) -> None:
    check_kind(held_out.is_softmax, tally.is_softmax)
    if tally.rows < least:
        raise HieriskError(f"{purpose} takes at least {least} new rows, not {tally.rows}")


def _two_sided(difference: float, variance: float) -> float:
    return float(2 * scipy.special.ndtr(-abs(difference) / np.sqrt(variance + 1e-12)))


def _differences(old: Moments, tally: Tally) -> tuple[Array, Array]:
    """The change in each of the `Moments`, and its variance in a row if nothing has changed."""
    new = tally.moments
    change, share = new.means - old.means, new.rows / (old.rows + new.rows)
    within = share * new.variances + (1 - share) * old.variances
    return change, within + share * (1 - share) * change**2


def _mix_p_value(old: Moments, tally: Tally) -> float:
    """The sum of the nodes' squared standardised changes, against a chi-square (Zhang 2005).

    The chi-square matches three cumulants, which a sample's Gram matrix estimates, so the nodes
    may be correlated and may outnumber the rows.
    """
    change, variances = (values[:-1] for values in _differences(old, tally))
    scale = 1 / old.rows + 1 / tally.rows
    # The mean of a node that few rows have is far from normal, so such nodes count for less.
    weights = 1 / (variances + 2 * scale)
    some = sampled_marginals(tally.sample[:_GRAM_ROWS], tally.is_softmax, tally.hierarchy.graph)
    gram, rows = dense(some.multiply(weights) @ some.T), max(3, some.shape[0])
    gram += gram.mean() - gram.mean(axis=0) - gram.mean(axis=1, keepdims=True)
    np.fill_diagonal(gram, 0)
    own = variances * weights
    if (first := own.sum()) < 1e-12:
        return 1.0
    second = max((gram**2).sum() / (rows * (rows - 1)), own @ own)
    third = (gram @ gram * gram).sum() / (rows * (rows - 1) * (rows - 2))
    third = np.clip(third, min(second**2 / first, second**1.5), second**1.5)
    freedom = second**3 / third**2
    statistic = freedom + (change**2 @ weights / scale - first) * second / third
    return float(scipy.special.chdtrc(freedom, max(statistic, 0)))


def _prevalence(tally: Tally, mix: Estimate) -> Prevalence:
    """Each interval spans Wilson's and Wald's, which alone can reach 0, around both estimates."""
    h, shares, rows = tally.hierarchy, np.array([mix.shares, mix.unshrunk.clip(0, 1)]), mix.worth
    ends = []
    for added in (0, _Z95**2):
        reach = _Z95 * np.sqrt(shares * (1 - shares) * rows + added / 4)
        ends += [(shares * rows + added / 2 + sign * reach) / (rows + added) for sign in (-1, 1)]
    spans = np.vstack([*ends, shares]).clip(0, 1)
    low = lift(spans.min(axis=0)[None], h.graph.mandatory)[0]
    high = cap(spans.max(axis=0)[None], h.graph.mandatory)[0]
    return Prevalence(tuple(h.nodes), mix.shares, low, high)


def _unexplained_p_value(held_out: HeldOut, tally: Tally, found: Prevalence) -> float:
    """Whether the rows' entropy is what the held-out rows would have had under the new mix."""
    old = old_shares(held_out, tally.hierarchy.graph)
    change = found.estimate - old
    foreseen = held_out.slopes @ change
    # Weighting the held-out rows to the new mix leaves fewer that count.
    parts = change**2 / (old + 1 / held_out.rows)
    crowding = 1 + np.bincount(tally.hierarchy.graph.depths, parts).max()
    variances = held_out.moments.variances[-1], tally.moments.variances[-1]
    noise = variances[0] * crowding / held_out.rows + variances[1] / tally.rows
    doubt = ((held_out.slopes * (found.high - found.low) / (2 * _Z95)) ** 2).sum()
    return _two_sided(_differences(held_out.moments, tally)[0][-1] - foreseen, noise + doubt)


def _moved(old: Array, tally: Tally, found: Prevalence) -> list[int]:
    """Of a chain of nodes with the same shares, only the most specific is listed."""
    change = abs(found.estimate - old)
    parents, children = tally.hierarchy.graph.edges.T
    is_same = np.isclose(old[parents], old[children]) & np.isclose(
        change[parents], change[children]
    )
    change[parents[is_same]] = 0
    return [node for node in np.argsort(-change, kind="stable")[:_MOST_MOVED] if change[node]]
