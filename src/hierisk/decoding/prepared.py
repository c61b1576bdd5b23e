"""What a decoder works out once, and the line on which every call's scores then travel.

    bind -> calibrate -> policy.decide -> Decision

Only the subclasses of `Prepared` know whether the allowed predictions come from a hierarchy or from
a rule on sequences. `Decoder` hands one the caller's scores and gets back a `Query` for the policy.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sized
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self, cast

from hierisk._core.arrays import Array
from hierisk._core.types import LabelsLike
from hierisk.calibration import Posteriors, Scores, is_by_model, read_evidence
from hierisk.calibration.checks import check_related
from hierisk.calibration.sequence import checked_truth
from hierisk.decoding.adapting import NewRows
from hierisk.decoding.certified import CertifiedThreshold
from hierisk.decoding.certifying import fit_and_certify
from hierisk.decoding.fitted import Fitted, NotFitted, densified_for
from hierisk.decoding.fitting import fit_decoder
from hierisk.decoding.policies import LeastRisk, Policy, Query, TunedRule, only_under_guarantee
from hierisk.decoding.problem import Problem
from hierisk.decoding.sequence_certified import (
    CertifiedSequences,
    certify_tagger,
    check_on_sequences,
)
from hierisk.decoding.sequence_fitting import fit_tagger
from hierisk.decoding.sequence_problem import SequenceProblem
from hierisk.errors import HieriskError, Option
from hierisk.guarantees import Certificate, Guarantee, SpanCoverage
from hierisk.losses import Loss
from hierisk.posterior.bound import BoundPosterior
from hierisk.posterior.coherence import Repair
from hierisk.posterior.kinds import PosteriorLike, bind
from hierisk.posterior.sequence import kinds as sequence
from hierisk.posterior.sequence.rows import SymbolsLike, as_symbols
from hierisk.posterior.sequence.selection import PositionsLike, Selection
from hierisk.posterior.sequence.spans import check_scheme
from hierisk.posterior.sequence.strings import read_strings
from hierisk.solvers import table
from hierisk.solvers.base import Language, Method, SolverContext, checked_seconds
from hierisk.spaces.constraints import Constraint
from hierisk.spaces.feasible import FeasibleSet, feasible_set
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.sequence.rule import AnySequence, Rule
from hierisk.spaces.sequence.tags import tagging_of

_Learnt = tuple[Fitted, Certificate | None, tuple[str, ...]]


class Settings(NamedTuple):
    """The arguments of a `Decoder`, after they have been checked."""

    h: Any
    """A hierarchy, None for unrelated labels, or a rule on sequences."""
    loss: Loss
    constraints: tuple[Constraint, ...]
    guarantee: Guarantee | None
    method: Method
    repair: Repair
    time_limit: float | None
    gap: float
    n_jobs: int | None


class Options(NamedTuple):
    """What comes with the scores of one call."""

    groups: Iterable[Hashable] | None = None
    require: LabelsLike | None = None
    forbid: LabelsLike | None = None
    symbols: SymbolsLike | None = None
    logits: bool | None = None
    mask: PositionsLike | None = None
    word_ids: PositionsLike | None = None
    documents: Iterable[Hashable] | None = None
    target: Posteriors | None = None


NO_OPTIONS = Options()


class _SolverSetup(NamedTuple):
    hierarchy: Hierarchy
    constraints: tuple[Constraint, ...]
    """The decoder's own, and those that its loss implies."""
    context: SolverContext[FeasibleSet]


@dataclass(eq=False)
class Prepared(ABC):
    """A decoder's settings and what it has learnt, with all that follows from them.

    The three fields never change: a decoder that is fitted again gets a new `Prepared`, so nothing
    here can go stale. Derived values are kept on first use and are never stored. Threads that race
    may each derive one, which does no harm.
    """

    settings: Settings
    fitted: Fitted | None = None
    certificate: Certificate | None = None

    _certified: ClassVar[type[CertifiedThreshold]]

    @cached_property
    def loss(self) -> Loss:
        """The loss that rows are decoded with: the stated one, or what `fit` made of it."""
        if self.fitted and self.fitted.is_adapted and self.settings.loss.spans_rows:
            return self.settings.loss  # the weights that `fit` gave it suit only the old mix
        return (self.fitted and self.fitted.loss) or self.settings.loss

    @cached_property
    def policy(self) -> Policy:
        fitted, guarantee = self.fitted, self.settings.guarantee
        factor, remarks = (1.0, ()) if fitted is None else (fitted.risk_factor, fitted.remarks)
        if guarantee is not None:
            return self._certified(factor, remarks, guarantee, self.certificate)
        if fitted is None or fitted.takes_least_risk or self.loss.spans_rows:
            return LeastRisk(factor, remarks)
        return TunedRule(factor, remarks, fitted.rule, fitted.rule.described(fitted.calibration))

    def fit(
        self, given: Any, y: Any, options: Options = NO_OPTIONS, *, may_be_mixed_up: bool = True
    ) -> Self:
        """The same settings, fitted on these rows, whose order is checked unless it is known."""
        if self.settings.guarantee is None:
            only_under_guarantee(
                groups=options.groups, require=options.require, forbid=options.forbid
            )
        unfitted = type(self)(self.settings)
        fitted, certificate, notes = unfitted._learn(given, y, options, may_be_mixed_up)
        report = replace(fitted.report, notes=(*notes, *fitted.report.notes))
        return type(self)(self.settings, replace(fitted, report=report), certificate)

    @abstractmethod
    def check(self) -> None:
        """Refuse settings that do not go together. A mistake should not wait for scores."""

    @abstractmethod
    def query(self, given: Any, options: Options = NO_OPTIONS) -> Query:
        """Bind and calibrate the scores of one call."""

    @abstractmethod
    def risk(self, labels: Any, given: Any, options: Options) -> Array: ...

    @abstractmethod
    def calibrated(self, given: Any, options: Options) -> Any:
        """The calibrated posterior of a fitted decoder, in the form that was given."""

    @abstractmethod
    def _learn(self, given: Any, y: Any, options: Options, may_be_mixed_up: bool) -> _Learnt: ...


class OnHierarchy(Prepared):
    """The order of named columns and the loss's weights depend on the hierarchy alone, and are kept
    there (`Graph.remember`), where the decoders that `hierisk.decode` makes for one call find them.
    """

    _certified = CertifiedThreshold
    _setup: _SolverSetup | None = None

    def check(self) -> None:
        if isinstance(self.settings.guarantee, SpanCoverage):
            raise HieriskError(
                "SpanCoverage needs a tag scheme, as in Decoder(sequences.bio(tags))"
            )
        if self.settings.h is not None:
            self.setup_for(self.settings.h)

    def _learn(self, given: Any, y: Any, options: Options, may_be_mixed_up: bool) -> _Learnt:
        _check_for_labels(options)
        settings, evidence = self.settings, read_evidence(given, y, self.settings.h)
        doubts = check_related(evidence) if may_be_mixed_up else ()
        guarantee, target = settings.guarantee, options.target
        if guarantee is None:
            fitted = fit_decoder(evidence, self.pose, settings.n_jobs)
            if target is not None:
                fitted = NewRows.of("adapt", fitted, None, settings.n_jobs).adapted(target)
            return fitted, None, doubts
        if target is not None and options.groups is not None:
            raise HieriskError(
                Option("target"),
                " does not go with ",
                Option("groups"),
                ", since each group has its own mix; fit a decoder for each group",
            )
        raw = self._query(evidence.scores[0], evidence.scores, options)
        return *fit_and_certify(guarantee, given, evidence, raw, settings.repair, target), doubts

    def new_rows(self, user: str) -> NewRows:
        return NewRows.of(user, self.fitted, self.settings.guarantee, self.settings.n_jobs)

    def query(self, given: Any, options: Options = NO_OPTIONS) -> Query:
        _check_for_labels(options)
        scores = self.bind(given)
        return self._query(self.calibrate(scores), scores, options)

    def _query(self, posterior: BoundPosterior, scores: Scores, options: Options) -> Query:
        return Query.of(
            self.pose(posterior), scores, options.require, options.forbid, options.groups
        )

    def risk(self, labels: Any, given: Any, options: Options) -> Array:
        query = self.query(given, options)
        hierarchy = query.problem.posterior.hierarchy
        return self.policy.risk(query, self.settings.loss.as_prediction(labels, hierarchy))

    def calibrated(self, given: Any, options: Options) -> Any:
        _check_for_labels(options)
        assert self.fitted is not None
        return self.fitted.posterior(given, self.settings.n_jobs)

    def bind(self, given: Posteriors) -> Scores:
        """Each model's scores, with their columns in the order of the nodes."""
        if self.fitted is not None:
            return self.fitted.calibration.read(given)
        if is_by_model(given):
            raise NotFitted("a dict of models needs a fitted decoder; call fit(posterior, y) first")
        return (bind(cast(PosteriorLike, given), self.settings.h, self.settings.repair).filled(),)

    def calibrate(self, scores: Scores) -> BoundPosterior:
        """The posterior to decode. A decoder that is not fitted takes the scores as they are."""
        if self.fitted is None:
            return scores[0]
        return self.fitted.apply(scores, self.settings.n_jobs)

    def pose(self, posterior: BoundPosterior) -> Problem:
        """The problem of decoding this posterior under the decoder's loss and constraints."""
        _, constraints, context = self.setup_for(posterior.hierarchy)
        posterior = densified_for(posterior, self.loss)
        return Problem(posterior, self.loss, constraints, context, self.settings.n_jobs)

    def setup_for(self, hierarchy: Hierarchy) -> _SolverSetup:
        """The feasible set and solver options on a hierarchy. The last result is kept."""
        setup, settings = self._setup, self.settings
        if setup is None or setup.hierarchy is not hierarchy:
            constraints = settings.constraints + settings.loss.implied_constraints(hierarchy)
            context = SolverContext(
                feasible_set(hierarchy, constraints),
                checked_seconds(settings.time_limit),
                table.solve,
                settings.method,
                gap=settings.gap,
            )
            setup = self._setup = _SolverSetup(hierarchy, constraints, context)
        return setup


def _check_for_labels(options: Options) -> None:
    for name in ("symbols", "logits", "mask", "word_ids", "documents"):
        if getattr(options, name) is not None:
            raise HieriskError(Option(name), " applies only to a decoder with a rule on sequences")


class OnSequences(Prepared):
    _certified = CertifiedSequences

    def check(self) -> None:
        settings = self.settings
        defaults = {"method": "auto", "repair": "isotonic", "gap": 0}
        for name in (name for name, value in defaults.items() if getattr(settings, name) != value):
            raise HieriskError(Option(name), " needs a hierarchy, and does not apply to sequences")
        if settings.guarantee is not None:
            check_on_sequences(settings.guarantee)

    def _learn(self, given: Any, y: Any, options: Options, may_be_mixed_up: bool) -> _Learnt:
        if options.target is not None:
            raise HieriskError(Option("target"), " needs labels, and does not apply to sequences")
        if isinstance(getattr(self.loss, "position_weights", None), list):
            raise HieriskError(
                "a fitted decoder needs one vector of ", Option("position_weights"), " for all rows"
            )
        query, guarantee, logits = (
            self.query(given, options),
            self.settings.guarantee,
            bool(options.logits),
        )
        posterior = query.problem.posterior
        truth, notes = checked_truth(posterior, read_strings(y, posterior.rows, "true sequence"))
        if guarantee is None:
            return fit_tagger(query.problem, truth, logits), None, notes
        return *certify_tagger(guarantee, query, truth, logits), notes

    def query(self, given: Any, options: Options = NO_OPTIONS) -> Query:
        settings = self.settings
        if options.require is not None or options.forbid is not None:
            raise HieriskError("require and forbid need a hierarchy; on sequences, add a rule")
        rule = sequence.with_own_rule(
            given, None if isinstance(settings.h, AnySequence) else settings.h
        )
        scores = self._bind(given, rule, options)
        posterior = scores if self.fitted is None else self.fitted.calibration.apply(scores)
        self.loss.check_rows(posterior.rows)
        language = Language(rule, posterior.rows.symbols)
        context = SolverContext(language, checked_seconds(settings.time_limit), table.solve)
        problem = SequenceProblem(posterior, self.loss, context, settings.n_jobs)
        return Query(problem, (scores,), (), options.groups)

    def risk(self, labels: Any, given: Any, options: Options) -> Array:
        query = self.query(given, options)
        posterior = query.problem.posterior
        if len(posterior) == 1 and isinstance(labels, Sized) and posterior.rows.documents is None:
            posterior = posterior.repeated(len(labels))
        query = query._replace(problem=replace(query.problem, posterior=posterior))
        return self.policy.risk(query, read_strings(labels, posterior.rows, "candidate"))

    def calibrated(self, given: Any, options: Options) -> Any:
        posterior = self.query(given, options).problem.posterior
        rows = posterior.rows
        if not isinstance(posterior, sequence.Chained):
            return rows.split(posterior.marginals)
        return sequence.Chain(
            rows.split(rows.values),
            posterior.transitions,
            start=posterior.start,
            end=posterior.end,
            rule=posterior.rule,
            symbols=rows.symbols,
        )

    def _bind(self, given: Any, rule: Rule | None, options: Options) -> sequence.PerPosition:
        symbols, logits = options.symbols, options.logits
        default = None if rule is None else rule.own_symbols
        if fitted := self.fitted:
            default, alphabets = as_symbols(fitted.calibration.symbols)
            symbols = alphabets if symbols is None else symbols
            logits = fitted.calibration.logits if logits is None else logits
        selection = Selection(options.mask, options.word_ids, options.documents)
        posterior = sequence.bind(given, symbols, default, selection, bool(logits))
        if fitted:
            posterior, is_whole = fitted.calibration.in_order(posterior), hasattr(given, "ndim")
            if fitted.calibration.was_padded and is_whole and posterior.rows.given_tokens is None:
                raise HieriskError(
                    "the decoder was fitted on padded rows, and spans would land on the wrong "
                    "words without ",
                    Option("word_ids"),
                    " or ",
                    Option("mask"),
                    "; pass rows that have no padding as a list",
                )
        if rule is None or rule.scheme is None:
            return posterior
        check_scheme(posterior, tagging_of(posterior.rows.symbols, rule.scheme))
        return replace(posterior, scheme=rule.scheme)


def prepare(
    settings: Settings, fitted: Fitted | None = None, certificate: Certificate | None = None
) -> Prepared:
    return (OnSequences if isinstance(settings.h, Rule) else OnHierarchy)(
        settings, fitted, certificate
    )
