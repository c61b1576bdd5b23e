"""The decoder, and the functions that make one for a single call."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import replace
from inspect import signature
from operator import attrgetter
from typing import Any, Literal, Self, TypeAlias, cast

import hierisk.decoding.certified as certified
from hierisk._core.arrays import Array
from hierisk._core.threads import thread_count
from hierisk._core.types import LabelsLike
from hierisk.calibration import Posteriors, is_by_model, read_evidence
from hierisk.decoding.crossing import report_crossed
from hierisk.decoding.decision import Decision, Ranked, SizePath
from hierisk.decoding.explanation import Explanation, explain_row
from hierisk.decoding.fit_report import FitReport
from hierisk.decoding.fitted import Fitted, FittedProblem, NotFitted
from hierisk.decoding.fitting import fit_decoder
from hierisk.decoding.prices import with_prices, with_prices_of
from hierisk.decoding.problem import Problem
from hierisk.errors import HieriskError, Option, check_choice
from hierisk.guarantees import Certificate, Guarantee
from hierisk.guarantees.kinds import checked_guarantee
from hierisk.losses import Hamming, Loss, Ranking
from hierisk.losses.base import checked_loss
from hierisk.posterior.bound import BoundPosterior, Marginals
from hierisk.posterior.coherence import Repair
from hierisk.posterior.kinds import PosteriorLike, bind
from hierisk.posterior.validation import warn_if_only_leaves
from hierisk.solvers import table
from hierisk.solvers.base import Method, SolverContext, checked_gap, checked_seconds
from hierisk.solvers.k_best import checked_k
from hierisk.spaces.constraints import Constraint, Size
from hierisk.spaces.feasible import as_constraints, feasible_set
from hierisk.spaces.hierarchy import Hierarchy, checked_hierarchy

Constraints: TypeAlias = Constraint | Iterable[Constraint]
Nodes: TypeAlias = Iterable[Hashable] | Literal["all"]

HAMMING = Hamming()
_RANKING = Ranking()
_CERTIFIED_WITH = ("loss", "constraints", "guarantee", "method", "repair", "gap", "fitted")


class Decoder:
    """A hierarchy, a loss, constraints and options, chosen and checked once.

    It takes scores at their word until `fit` has shown it some with their truth.

    Args:
        h: The hierarchy. Without one, the labels are unrelated.
        loss: What a mistake costs.
        constraints: Further rules from `hierisk.constraints`.
        guarantee: A promise from `hierisk.guarantees`, which `fit` certifies. It then chooses the
            labels, and the loss only prices them.
        method: "auto" takes the cheapest exact solver, and "cssa" the greedy heuristic.
        repair: How marginals are made coherent, for the losses that need it.
        time_limit: Seconds for each integer program, after which its row is not `optimal`.
        gap: An integer program stops once its risk is within this share of its lower bound, such
            as 0.01. Its row is then not `optimal`.
        n_jobs: Threads; all cores by default.

    Examples:
        >>> import hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
        >>> decoder = hr.Decoder(h, hr.losses.Hamming(miss=2), hr.constraints.SinglePath())
        >>> decoder.decode([[0.9, 0.6, 0.5]]).labels
        array([[ True,  True, False]])
    """

    fitted: Fitted | None = None
    guarantee: Guarantee | None = None
    certificate: Certificate | None = None

    def __init__(
        self,
        h: Hierarchy | None = None,
        loss: Loss = HAMMING,
        constraints: Constraints = (),
        *,
        guarantee: Guarantee | None = None,
        method: Method = "auto",
        repair: Repair = "isotonic",
        time_limit: float | None = None,
        gap: float = 0,
        n_jobs: int | None = None,
    ) -> None:
        check_choice("method", method, Method)
        check_choice("repair", repair, Repair)
        checked_seconds(time_limit)
        self.gap, self.guarantee = checked_gap(gap), checked_guarantee(guarantee)
        if guarantee is not None:
            certified.check_settings(checked_loss(loss), gap)
        if n_jobs is not None:
            thread_count(n_jobs)
        self.h = None if h is None else checked_hierarchy(h)
        self.loss, self.constraints = checked_loss(loss), as_constraints(constraints)
        self.method, self.repair, self.time_limit, self.n_jobs = method, repair, time_limit, n_jobs
        if h is not None:
            feasible_set(h, self.constraints + loss.implied_constraints(h))

    def __setattr__(self, name: str, value: object) -> None:
        if name in _CERTIFIED_WITH:
            vars(self).pop("certificate", None)
        if self.fitted is not None and name in ("h", "loss", "constraints"):
            self.fitted = self.replace(**{name: value}).fitted
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        given = [
            f"{name}={getattr(self, name)!r}"
            for name, parameter in signature(Decoder).parameters.items()
            if getattr(self, name) != parameter.default
        ]
        return f"Decoder({', '.join(given)}){'' if self.fitted is None else ', fitted'}"

    def replace(self, **changes: Any) -> Decoder:
        """A decoder like this one, with some of its arguments changed.

        A fitted one keeps its calibration. Under another loss or other constraints it drops the
        rule that `fit` chose, and takes the least risk. A guarantee must be certified again, by
        `fit`, after any change but one of `time_limit` or `n_jobs`.
        """
        arguments = {name: getattr(self, name) for name in signature(Decoder).parameters}
        other = Decoder(**arguments | changes)
        if (fitted := self.fitted) is not None:
            if other.h is not self.h and other.h != fitted.calibration.hierarchy:
                raise HieriskError("the decoder was fitted for another hierarchy; fit a new one")
            same = (other.loss, other.constraints) == (self.loss, self.constraints)
            other.fitted = fitted if same else fitted.for_another_problem()
        if attrgetter(*_CERTIFIED_WITH)(other) == attrgetter(*_CERTIFIED_WITH)(self):
            other.certificate = self.certificate
        return other

    def fit(
        self,
        posterior: Posteriors,
        y: LabelsLike,
        *,
        groups: Iterable[Hashable] | None = None,
        require: LabelsLike | None = None,
        forbid: LabelsLike | None = None,
    ) -> Self:
        """Learn what the scores mean, and how best to decode them, from rows with known truth.

        Args:
            posterior: Scores of rows that the model was not trained on: anything that `decode`
                takes, scores that are not probabilities, scores for the leaves alone, or a dict
                with the scores of each of several models.
            y: The true labels of the same rows: a label, a set or a path for each, or an
                indicator matrix. Ancestors are added.
            groups: Each row's group, if the guarantee is to hold within every one.
            require: For a guarantee: these rows' own pins, if new rows will have them. See
                `decode`.
            forbid: Alike.

        Returns:
            The decoder itself, which from now on takes scores of that kind. See `report_`.

        Examples:
            >>> import numpy as np
            >>> import hierisk as hr
            >>> rng = np.random.default_rng(0)
            >>> chances = rng.random((500, 2))
            >>> decoder = hr.Decoder().fit(chances**4, rng.random((500, 2)) < chances)
            >>> decoder.decode([[0.3, 0.001]]).labels
            array([[ True, False]])
        """
        evidence = read_evidence(posterior, y, self.h)
        if self.guarantee is not None:
            self.fitted, self.certificate = certified.fit(
                self.guarantee,
                posterior,
                evidence,
                self._problem(evidence.scores[0]).pinned(require, forbid),
                certified.Rows.of(groups, require, forbid),
                self.repair,
            )
            return self
        _only_under_guarantee(groups=groups, require=require, forbid=forbid)
        self.fitted = fit_decoder(evidence, self._problem, self.n_jobs)
        return self

    def calibrate(self, posterior: Posteriors) -> Any:
        """The posterior that a fitted decoder decodes.

        Returns:
            A `Softmax` for any softmax, and coherent marginals of shape (rows, nodes) for a matrix:
            dense, sparse or a frame, as it came. Sparse rows leave out the small mass of rare
            labels that have no score, which `risk` counts. `Conditionals` and `Outcomes` stay so
            unless marginals fit the truth better.
        """
        return self._learnt("calibrate").posterior(posterior, self.n_jobs)

    @property
    def report_(self) -> FitReport:
        """What `fit` chose, and its cross-validated loss beside that of simple rules."""
        return self._learnt("report_").report

    @property
    def guarantee_(self) -> Certificate:
        """What `fit` certified. It prints as one sentence."""
        if self.guarantee is None:
            raise NotFitted("this decoder has no ", Option("guarantee"))
        if self.certificate is None:
            raise NotFitted(
                f"{self.guarantee!r} is not certified for this decoder; call fit(posterior, y) "
                "with held-out rows, and again after changing a setting"
            )
        return self.certificate

    @property
    def models(self) -> tuple[Hashable, ...] | None:
        """The keys of the dict that the decoder was fitted on, if it was fitted on one."""
        sources = self.fitted.calibration.sources if self.fitted else ()
        return tuple(source.name for source in sources if source.name is not None) or None

    @property
    def needs_all_rows(self) -> bool:
        """Whether a row's labels depend on the other rows, as under `MacroF` before `fit`."""
        return self.loss.spans_rows and (self.fitted is None or self.fitted.loss is None)

    @property
    def takes_any_scores(self) -> bool:
        """Whether it was fitted on scores outside [0, 1], and so takes such scores."""
        return bool(self.fitted and any(s.squash for s in self.fitted.calibration.sources))

    def decode(
        self,
        posterior: Posteriors,
        *,
        require: LabelsLike | None = None,
        forbid: LabelsLike | None = None,
        k: int = 1,
        review: bool = False,
        groups: Iterable[Hashable] | None = None,
    ) -> Decision:
        """The valid labels with the least expected loss, for each row.

        Args:
            posterior: Marginals of shape (rows, nodes) as an array, sparse matrix or data frame,
                or `Conditionals`, `Softmax` or `Outcomes`.
            require: For each row, labels that must be on: a set a row, or bools of shape
                (rows, nodes). Their ancestors follow.
            forbid: Alike, labels that must be off. Their descendants follow.
            k: How many of the best predictions `k_best` gives for each row.
            review: Whether to keep each label's probability and each row's doubt, for `to_review`.
            groups: Each row's group, if the guarantee was fitted with groups.

        Returns:
            Labels of shape (rows, nodes), with each row's risk and whether it is proven least.
        """
        certificate = self._certificate(groups)
        problem = with_prices(self._pose(posterior).pinned(require, forbid))
        if certificate is None:
            decision = problem.decide(checked_k(k))
            report_crossed(problem, decision, self._problem)
        elif checked_k(k) > 1:
            raise certified.not_covered("the runners-up of ", Option("k_best", k, python="k"))
        else:
            rows = certified.Rows.of(groups, require, forbid)
            decision = certified.decide(problem, certificate, rows)
        return problem.reviewed(decision) if review else decision

    def risk(self, labels: LabelsLike, posterior: Posteriors) -> Array:
        """The expected loss of each row of `labels`, (rows,). See `hierisk.risk`."""
        problem = self._pose(posterior)
        prediction = self.loss.as_prediction(labels, problem.posterior.hierarchy)
        return with_prices_of(problem, prediction).risk(prediction)

    def decode_by_size(self, posterior: Posteriors, max_size: int | None = None) -> SizePath:
        """The least risk at each size up to `max_size`. See `hierisk.decode_by_size`."""
        if self.guarantee is not None:
            raise certified.not_covered("answers of a given size")
        cap = () if max_size is None else (Size(max=max_size),)
        return with_prices(self._pose(posterior, *cap)).size_path()

    def rank(self, posterior: Posteriors) -> Ranked:
        """The best real-valued ranking of all nodes, under a `Ranking` loss. See `hierisk.rank`."""
        if not self.loss.ranks:
            raise HieriskError(
                f"rank needs a Ranking loss, not {self.loss!r}; for others use decode"
            )
        if self.guarantee is not None:
            raise certified.not_covered("a ranking")
        if self.constraints:
            raise HieriskError("rank orders all labels, and takes no constraints; use decode")
        return self._pose(posterior).rank()

    def explain(
        self,
        posterior: Posteriors,
        *,
        row: int = 0,
        nodes: Nodes = (),
        require: LabelsLike | None = None,
        forbid: LabelsLike | None = None,
        groups: Iterable[Hashable] | None = None,
    ) -> Explanation:
        """The reason for each node's decision in one row. See `hierisk.explain`."""
        certificate = self._certificate(groups)
        problem = self._pose(posterior).pinned(require, forbid)
        if certificate is not None:
            rows = certified.Rows.of(groups, require, forbid)
            return certified.explain(problem, certificate, rows, row, nodes)
        if isinstance(problem := with_prices(problem), FittedProblem):
            return problem.explain(row, nodes)
        return explain_row(problem, row, nodes)

    def hierarchy_of(self, posterior: Posteriors) -> Hierarchy:
        return self._pose(posterior).posterior.hierarchy

    def _certificate(self, groups: object) -> Certificate | None:
        if self.guarantee is not None:
            return self.guarantee_
        _only_under_guarantee(groups=groups)
        return None

    def _learnt(self, user: str) -> Fitted:
        if self.fitted is None:
            raise NotFitted(f"{user} needs a fitted decoder; call fit(posterior, y) first")
        return self.fitted

    def _pose(self, posterior: Posteriors, *more: Constraint) -> Problem:
        if (fitted := self.fitted) is not None:
            scores = fitted.calibration.read(posterior)
            bound = fitted.calibration.apply(scores, self.n_jobs)
            return FittedProblem.of(self._problem(bound, *more), fitted, scores)
        if is_by_model(posterior):
            raise NotFitted("a dict of models needs a fitted decoder; call fit(posterior, y) first")
        bound = bind(cast(PosteriorLike, posterior), self.h, self.repair)
        if isinstance(bound, Marginals) and (self.loss.takes_raw_scores or self.repair != "max"):
            warn_if_only_leaves(bound.values, bound.graph)
        return self._problem(bound, *more)

    def _problem(self, posterior: BoundPosterior, *more: Constraint) -> Problem:
        rules = self.constraints + more + self.loss.implied_constraints(posterior.hierarchy)
        feasible, seconds = (
            feasible_set(posterior.hierarchy, rules),
            checked_seconds(self.time_limit),
        )
        context = SolverContext(feasible, seconds, table.solve, self.method, gap=self.gap)
        return Problem(posterior, self.loss, rules, context, self.n_jobs)


def waive_checks(decoder: Decoder, **fields: Any) -> None:
    """Clears those fields of each `Source`, for a caller that rules out what they warn of."""
    if (fitted := decoder.fitted) is not None:
        sources = tuple(replace(source, **fields) for source in fitted.calibration.sources)
        calibration = replace(fitted.calibration, sources=sources)
        vars(decoder)["fitted"] = replace(fitted, calibration=calibration)  # still certified


def _only_under_guarantee(**options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise HieriskError(Option(name), " applies only with a ", Option("guarantee"), " here")


def decode(
    posterior: PosteriorLike,
    h: Hierarchy | None = None,
    loss: Loss = HAMMING,
    constraints: Constraints = (),
    *,
    method: Method = "auto",
    repair: Repair = "isotonic",
    time_limit: float | None = None,
    gap: float = 0,
    n_jobs: int | None = None,
    require: LabelsLike | None = None,
    forbid: LabelsLike | None = None,
    k: int = 1,
    review: bool = False,
) -> Decision:
    """The valid labels with the least expected loss. The other arguments are those of `Decoder`.

    `require`, `forbid`, `k` and `review` are those of `Decoder.decode`.

    Args:
        posterior: Marginals of shape (rows, nodes) as an array, sparse matrix or data frame, or
            `Conditionals`, `Softmax` or `Outcomes`.

    Returns:
        Labels of shape (rows, nodes), with each row's risk and whether it is proven least.

    Examples:
        >>> import hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
        >>> hr.decode([[0.4, 0.9, 0.1]], h).labels
        array([[ True,  True, False]])
    """
    decoder = Decoder(
        h,
        loss,
        constraints,
        method=method,
        repair=repair,
        time_limit=time_limit,
        gap=gap,
        n_jobs=n_jobs,
    )
    return decoder.decode(posterior, require=require, forbid=forbid, k=k, review=review)


def risk(
    labels: LabelsLike,
    posterior: PosteriorLike,
    h: Hierarchy | None = None,
    loss: Loss = HAMMING,
    *,
    repair: Repair = "isotonic",
    n_jobs: int | None = None,
) -> Array:
    """The expected loss of any labels, under the assumptions that `decode` reports.

    Args:
        labels: An indicator matrix of shape (rows, nodes), or a set of labels for each row.
        posterior: As for `decode`. One row serves for every row of `labels`.

    Returns:
        Risks of shape (rows,).

    Examples:
        >>> import hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
        >>> hr.risk([{"animal"}, {"animal", "cat"}], [[0.4, 0.9, 0.1]], h)
        array([1.6, 0.8])
    """
    return Decoder(h, loss, repair=repair, n_jobs=n_jobs).risk(labels, posterior)


def decode_by_size(
    posterior: PosteriorLike,
    h: Hierarchy | None = None,
    loss: Loss = HAMMING,
    constraints: Constraints = (),
    *,
    max_size: int | None = None,
    method: Method = "auto",
    repair: Repair = "isotonic",
    time_limit: float | None = None,
    gap: float = 0,
    n_jobs: int | None = None,
) -> SizePath:
    """The least risk at each size up to `max_size`. The other arguments are those of `decode`.

    CSSA, and a linear loss on a tree, give all sizes in one pass; otherwise each is solved apart.

    Returns:
        Risks of shape (rows, sizes), and with `at` the decision of any size.

    Examples:
        >>> import hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
        >>> hr.decode_by_size([[0.4, 0.9, 0.1]], h).risk
        array([[1.4, 1.6, 0.8, 1.6]])
    """
    decoder = Decoder(
        h,
        loss,
        constraints,
        method=method,
        repair=repair,
        time_limit=time_limit,
        gap=gap,
        n_jobs=n_jobs,
    )
    return decoder.decode_by_size(posterior, max_size)


def rank(
    posterior: PosteriorLike,
    h: Hierarchy | None = None,
    loss: Ranking = _RANKING,
    *,
    repair: Repair = "isotonic",
    n_jobs: int | None = None,
) -> Ranked:
    """The real-valued ranking of the nodes with the least expected ranking loss.

    Returns:
        Scores and their order, each of shape (rows, nodes), and each row's risk.

    Examples:
        >>> import hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
        >>> hr.rank([[0.9, 0.2, 0.6]], h).order.tolist()
        [[0, 2, 1]]
    """
    return Decoder(h, loss, repair=repair, n_jobs=n_jobs).rank(posterior)


def explain(
    posterior: PosteriorLike,
    h: Hierarchy | None = None,
    loss: Loss = HAMMING,
    constraints: Constraints = (),
    *,
    row: int = 0,
    nodes: Nodes = (),
    repair: Repair = "isotonic",
    time_limit: float | None = None,
    require: LabelsLike | None = None,
    forbid: LabelsLike | None = None,
) -> Explanation:
    """The reason for each node's decision in one row, and the regret of reversing it.

    It covers the chosen nodes, those that were blocked or cut, the likeliest few others, any
    further `nodes`, and all their ancestors. The other arguments are those of `decode`.

    Returns:
        A `NodeReason` for each of those nodes. Index it by node, or print it as a tree.

    Examples:
        >>> import hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
        >>> hr.explain([[0.4, 0.9, 0.1]], h)["animal"].reason
        'pulled in by a descendant'
    """
    decoder = Decoder(h, loss, constraints, repair=repair, time_limit=time_limit)
    return decoder.explain(posterior, row=row, nodes=nodes, require=require, forbid=forbid)
