"""The decoder, and the functions that make one for a single call."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from inspect import signature
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from hierisk._core.arrays import Array
from hierisk._core.threads import thread_count
from hierisk._core.types import LabelsLike, TruthLike
from hierisk.calibration import Posteriors
from hierisk.decoding.adapting import NewRows
from hierisk.decoding.certified import check_settings, checked_certificate
from hierisk.decoding.decision import Decision, Ranked, SizePath
from hierisk.decoding.explanation import Explanation, Nodes
from hierisk.decoding.fit_report import FitReport
from hierisk.decoding.fitted import Fitted, NotFitted
from hierisk.decoding.one_row import as_answer, as_batch, as_row
from hierisk.decoding.prepared import OnHierarchy, Options, Settings, prepare
from hierisk.decoding.warm_up import warm_up
from hierisk.errors import HieriskError, Option, check_choice
from hierisk.guarantees import Certificate, Guarantee
from hierisk.guarantees.kinds import checked_guarantee
from hierisk.inputs.tags import TagsLike
from hierisk.losses import Hamming, Loss, Ranking
from hierisk.losses.base import checked_loss
from hierisk.posterior.coherence import Repair
from hierisk.posterior.kinds import PosteriorLike
from hierisk.posterior.sequence.kinds import SequencePosterior
from hierisk.posterior.sequence.rows import SequencesLike, SymbolsLike
from hierisk.posterior.sequence.selection import PositionsLike
from hierisk.shift import Drift
from hierisk.solvers.base import Method, checked_gap, checked_seconds
from hierisk.solvers.k_best import checked_k
from hierisk.spaces.constraints import Constraint, Size
from hierisk.spaces.feasible import as_constraints
from hierisk.spaces.hierarchy import Hierarchy, checked_hierarchy
from hierisk.spaces.sequence.rule import AnySequence, Rule, as_rule

if TYPE_CHECKING:
    import polars as pl

Constraints: TypeAlias = Constraint | Iterable[Constraint]
ScoresLike: TypeAlias = Posteriors | SequencesLike | SequencePosterior

HAMMING = Hamming()
_RANKING = Ranking()
_CERTIFIED_WITH = attrgetter("loss", "constraints", "guarantee", "method", "repair", "gap")


class ReadOnlySetting(HieriskError, AttributeError):
    """Raised on assigning to a decoder's setting, which could leave its fit or guarantee stale."""


def _setting(name: str) -> Any:
    def refuse(decoder: Decoder, value: object) -> None:
        raise ReadOnlySetting(
            f"the settings of a decoder cannot be assigned; use decoder.replace({name}=...), "
            "which returns a new decoder"
        )

    return property(attrgetter(f"_prepared.settings.{name}"), refuse)


class Decoder:
    """Turns scores into the valid labels with the least expected loss.

    It treats scores as probabilities, unless `fit` has calibrated it on held-out rows. Each
    argument is also a read-only attribute; `replace` returns a decoder with other settings. One
    decoder can serve several threads at once.

    Args:
        h: The hierarchy; without one, the labels are unrelated. Or, to decode sequences, a rule
            from `hierisk.sequences` or a list of them, which may be empty.
        loss: What a mistake costs.
        constraints: Further rules from `hierisk.constraints`.
        guarantee: A promise from `hierisk.guarantees`, which `fit` certifies. It then chooses the
            labels, and the loss is used only to report their risk.
        method: "auto" takes the cheapest exact solver, and "cssa" the greedy heuristic.
        repair: How marginals are made coherent, for the losses that need it.
        time_limit: Seconds for each integer program, after which its row is not `optimal`.
        gap: An integer program stops once its risk is within this share of its lower bound, such
            as 0.01. Its row is then not `optimal`.
        n_jobs: The number of threads; all cores by default.

    Examples:
        >>> import hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
        >>> decoder = hr.Decoder(h, hr.losses.Hamming(miss=2), hr.constraints.SinglePath())
        >>> decoder.decode([[0.9, 0.6, 0.5]]).labels
        array([[ True,  True, False]])
    """

    h: Any = _setting("h")
    loss: Loss = _setting("loss")
    constraints: tuple[Constraint, ...] = _setting("constraints")
    guarantee: Guarantee | None = _setting("guarantee")
    method: Method = _setting("method")
    repair: Repair = _setting("repair")
    time_limit: float | None = _setting("time_limit")
    gap: float = _setting("gap")
    n_jobs: int | None = _setting("n_jobs")

    def __init__(
        self,
        h: Hierarchy | Rule | Sequence[Rule] | None = None,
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
        gap, guarantee, loss = checked_gap(gap), checked_guarantee(guarantee), checked_loss(loss)
        if guarantee is not None:
            check_settings(loss, gap)
        if n_jobs is not None:
            thread_count(n_jobs)
        space, rules = _checked_space(h), as_constraints(constraints)
        if rules and isinstance(space, Rule):
            raise HieriskError(Option("constraints"), " need a hierarchy; on sequences, add a rule")
        settings = Settings(space, loss, rules, guarantee, method, repair, time_limit, gap, n_jobs)
        self._prepared = prepare(settings)
        self._prepared.check()

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the settings and what `fit` learnt, and nothing derived from them."""
        state = dict(vars(self))
        prepared = state.pop("_prepared")
        learnt = {"fitted": prepared.fitted, "certificate": prepared.certificate}
        return state | prepared.settings._asdict() | learnt

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = {"fitted": None, "certificate": None} | state
        settings = Settings(*map(state.pop, Settings._fields))
        self._prepared = prepare(settings, state.pop("fitted"), state.pop("certificate"))
        vars(self).update(state)

    def __repr__(self) -> str:
        given = [
            f"{name}={getattr(self, name)!r}"
            for name, parameter in signature(Decoder).parameters.items()
            if getattr(self, name) != parameter.default
        ]
        fitted = self._prepared.fitted
        state = "" if fitted is None else ", fitted" + ", adapted" * fitted.is_adapted
        return f"Decoder({', '.join(given)}){state}"

    def replace(self, **changes: Any) -> Decoder:
        """Return a new decoder with some of this one's arguments changed.

        A fitted one keeps its calibration. Under another loss or other constraints it drops the
        rule that `fit` chose, and takes the least risk. A guarantee must be certified again, by
        `fit`, after any change but one of `time_limit` or `n_jobs`.
        """
        own = self._prepared
        other = Decoder(**own.settings._asdict() | changes)
        if (fitted := own.fitted) is None:
            return other
        if other.h is not self.h and isinstance(self.h, Rule):
            raise HieriskError("the decoder was fitted for another rule; fit a new one")
        if other.h is not self.h and other.h != fitted.calibration.hierarchy:
            raise HieriskError("the decoder was fitted for another hierarchy; fit a new one")
        if (other.loss, other.constraints) != (self.loss, self.constraints):
            fitted = fitted.for_another_problem()
        certificate = own.certificate if _CERTIFIED_WITH(other) == _CERTIFIED_WITH(self) else None
        other._prepared = prepare(other._prepared.settings, fitted, certificate)
        return other

    def fit(
        self,
        posterior: ScoresLike,
        y: TruthLike | TagsLike,
        *,
        groups: Iterable[Hashable] | None = None,
        require: LabelsLike | None = None,
        forbid: LabelsLike | None = None,
        target: Posteriors | None = None,
        symbols: SymbolsLike | None = None,
        logits: bool | None = None,
        mask: PositionsLike | None = None,
        word_ids: PositionsLike | None = None,
        documents: Iterable[Hashable] | None = None,
    ) -> Self:
        """Calibrate the scores on held-out rows, and choose how best to decode them.

        A softmax gets temperature scaling with a bias for each class, and other scores a logistic
        model. Sequences get matrix scaling of each position, and a map for spans. Cross-validation
        then compares the least risk with simpler rules, such as a tuned threshold. With a
        `guarantee`, a threshold is certified instead.

        `symbols`, `logits`, `mask`, `word_ids` and `documents` are for sequences, as in
        `decode_sequences`. The fitted decoder remembers the first two.

        Args:
            posterior: Scores of rows that the model was not trained on: anything that `decode`
                takes, scores that are not probabilities, scores for the leaves alone, or a dict
                with the scores of each of several models.
            y: The true labels of the same rows: a label, a set or a path for each, or an
                indicator matrix. Ancestors are added. A row with no label is "none of these". For
                labels that are coarse or unknown, see `PartialTruth`. For sequences, each row's
                true symbols or their indices: one for each position that is kept, or padded as the
                scores are.
            groups: Each row's group, if the guarantee is to hold within every one.
            require: Only with a guarantee: the labels that must be on in each of these rows, as in
                `decode`. Give them if new rows will come with such labels.
            forbid: Only with a guarantee: the labels that must be off in each of these rows.
            target: The scores of unlabelled rows with another class mix. A guarantee is certified
                for that mix; without one, the decoder is adapted to it, as by `adapt`.

        Returns:
            The decoder itself, which from now on takes scores of that kind. See `report_`.

        Examples:
            >>> import numpy as np
            >>> import hierisk as hr
            >>> rng = np.random.default_rng(0)
            >>> p = rng.random((500, 2))
            >>> decoder = hr.Decoder().fit(p**4, rng.random((500, 2)) < p)
            >>> decoder.decode([[0.3, 0.001]]).labels
            array([[ True, False]])
        """
        options = Options(
            groups, require, forbid, symbols, logits, mask, word_ids, documents, target
        )
        self._prepared = self._prepared.fit(posterior, y, options)
        return self

    def adapt(
        self,
        new_scores: Posteriors | None = None,
        *,
        priors: Mapping[Hashable, float] | None = None,
    ) -> Decoder:
        """Return a new decoder for another class mix. It needs no labels. See `adaptation_`.

        A decoder with a guarantee refuses, since its certificate is for the mix that it was fitted
        for; see the `target` of `fit`.

        Args:
            new_scores: Scores of rows in that mix. The decoder changes only as far as they show
                that the mix has, and not at all for fewer than 20 rows.
            priors: Instead, the known share of the rows that have each of some nodes, at any
                level. With one class a row, the other classes divide what is left.

        Examples:
            >>> import numpy as np
            >>> import hierisk as hr
            >>> rng = np.random.default_rng(0)
            >>> p = rng.random(500)
            >>> y = np.where(rng.random(500) < p, "cat", "dog")
            >>> decoder = hr.Decoder().fit(hr.Softmax(np.c_[p, 1 - p], ["cat", "dog"]), y)
            >>> adapted = decoder.adapt(priors={"cat": 0.9, "dog": 0.1})
            >>> adapted.decode(hr.Softmax([[0.3, 0.7]], ["cat", "dog"])).to_sets()
            [{'cat'}]
        """
        if (new_scores is None) == (priors is None):
            raise HieriskError("adapt takes either the scores of new rows or priors")
        fitted = self._new_rows("adapt").adapted(new_scores, priors)
        other = Decoder.__new__(Decoder)
        other._prepared = prepare(self._prepared.settings, fitted)
        return other

    def prevalence(self, new_scores: Posteriors) -> pl.DataFrame:
        """Estimate the share of rows that have each node, where these unlabelled rows come from.

        Returns:
            A Polars frame of `node`, `estimate`, and the `low` and `high` of a 95% interval that
            includes the error of the held-out rows. It assumes that only the mix has changed.
        """
        frame: pl.DataFrame = self._new_rows("prevalence").prevalence(new_scores)
        return frame

    def drift(self, new_scores: Posteriors, *, false_alarm_rate: float = 0.05) -> Drift:
        """Test whether unlabelled rows are like the held-out ones.

        A decoder that was adapted to some rows compares them with those instead.

        Args:
            false_alarm_rate: The most often that drift is to be detected where there is none.

        Returns:
            A `Drift`, with `detected` and `p_value`. Print it for an account.
        """
        return self._new_rows("drift").drift(new_scores, false_alarm_rate)

    def calibrate(
        self,
        posterior: ScoresLike,
        *,
        symbols: SymbolsLike | None = None,
        logits: bool | None = None,
        mask: PositionsLike | None = None,
        word_ids: PositionsLike | None = None,
        documents: Iterable[Hashable] | None = None,
    ) -> Any:
        """Return the calibrated posterior that a fitted decoder decodes for these scores.

        Returns:
            A `Softmax` for any softmax, and coherent marginals of shape (rows, nodes) for a matrix:
            dense, sparse or a frame, as it came. Sparse rows leave out the small mass of rare
            labels that have no score, which `risk` counts. `Conditionals` and `Outcomes` stay so
            unless marginals fit the truth better. Sequences give the marginals of the positions
            that are kept, or a `Chain` for one; the map for spans is not part of those.
        """
        self._fitted_for("calibrate")
        return self._prepared.calibrated(
            posterior, Options(None, None, None, symbols, logits, mask, word_ids, documents)
        )

    @property
    def report_(self) -> FitReport:
        """What `fit` chose, and its cross-validated loss beside that of simple baselines."""
        return self._fitted_for("report_").report

    @property
    def adaptation_(self) -> str:
        """What `adapt`, or the `target` of `fit`, did to this decoder, in words."""
        adaptation = self._fitted_for("adaptation_").adaptation
        return (adaptation and adaptation.summary) or "not adapted"

    @property
    def guarantee_(self) -> Certificate:
        """The `Certificate` of the guarantee that `fit` certified. It prints as one sentence."""
        if self.guarantee is None:
            raise NotFitted("this decoder has no ", Option("guarantee"))
        return checked_certificate(self.guarantee, self._prepared.certificate)

    @property
    def models(self) -> tuple[Hashable, ...] | None:
        """The keys of the dict that the decoder was fitted on, if it was fitted on one."""
        fitted = self._prepared.fitted
        sources = fitted.calibration.sources if fitted and not isinstance(self.h, Rule) else ()
        return tuple(source.name for source in sources if source.name is not None) or None

    def decode(
        self,
        posterior: ScoresLike,
        *,
        require: LabelsLike | None = None,
        forbid: LabelsLike | None = None,
        k: int = 1,
        review: bool = False,
        groups: Iterable[Hashable] | None = None,
        symbols: SymbolsLike | None = None,
        logits: bool | None = None,
        mask: PositionsLike | None = None,
        word_ids: PositionsLike | None = None,
        documents: Iterable[Hashable] | None = None,
    ) -> Decision:
        """The valid labels with the least expected loss, for each row.

        Under a rule on sequences, the scores and the last five arguments are those of
        `decode_sequences`, and the result is a `SequenceDecision`.

        Args:
            posterior: Marginals of shape (rows, nodes) as an array, sparse matrix or data frame,
                or `Conditionals`, `Softmax` or `Outcomes`.
            require: For each row, labels that must be on: a set a row, or bools of shape
                (rows, nodes). Their ancestors are then on too.
            forbid: For each row, labels that must be off, in the same forms. Their descendants are
                then off too.
            k: How many of the best predictions `k_best` gives for each row. A guarantee covers
                only the first.
            review: Whether to keep each label's probability, and each row's doubt and probability
                of having no label, for `to_review`.
            groups: Each row's group, if the guarantee was fitted with groups.

        Returns:
            Labels of shape (rows, nodes), with each row's risk and whether it is proven least.
        """
        prepared = self._prepared
        prepared.policy.check(groups)
        if review:
            self._on_hierarchy("review")
        query = prepared.query(
            posterior, Options(groups, require, forbid, symbols, logits, mask, word_ids, documents)
        )
        decision = prepared.policy.decide(query, checked_k(k))
        return query.problem.reviewed(decision) if review else decision

    def decode_one(
        self,
        row: Any,
        *,
        require: Iterable[Hashable] | None = None,
        forbid: Iterable[Hashable] | None = None,
        group: Hashable | None = None,
    ) -> dict[str, Any]:
        """Decode one row, as a service does, to a dict that `json.dumps` takes.

        Args:
            row: Its scores: a list, an array, a mapping from label to score, or a posterior of one
                row. If the decoder was fitted on a `Softmax`, plain scores stand for one over the
                same classes. If it was fitted on several models, give a dict with a row for each.
            require: The labels that must be on.
            forbid: The labels that must be off.
            group: The row's group, if the guarantee was fitted with groups.

        Returns:
            The `labels`, the `most_specific` of them, the `probabilities` of the labels in their
            order, and the row's `risk`, `optimal` and `accepted`.

        Examples:
            >>> import hierisk as hr
            >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
            >>> answer = hr.Decoder(h).decode_one({"animal": 1, "cat": 0.75, "dog": 0.25})
            >>> answer["most_specific"], answer["probabilities"], answer["risk"]
            (['cat'], [1.0, 0.75], 0.5)
        """
        prepared = self._on_hierarchy("decode_one")
        groups = None if group is None else [group]
        prepared.policy.check(groups)
        options = Options(groups, as_row(require, "require"), as_row(forbid, "forbid"))
        query = prepared.query(as_batch(row, prepared), options)
        if (rows := len(query.problem.posterior)) != 1:
            raise HieriskError(f"decode_one takes one row, not {rows:,}; for a batch, use decode")
        return as_answer(prepared.policy.decide(query, 1), query.problem)

    def risk(
        self,
        labels: LabelsLike | TagsLike,
        posterior: ScoresLike,
        *,
        symbols: SymbolsLike | None = None,
        logits: bool | None = None,
        mask: PositionsLike | None = None,
        word_ids: PositionsLike | None = None,
        documents: Iterable[Hashable] | None = None,
    ) -> Array:
        """The expected loss of each row of `labels`, (rows,). See `risk` and `sequence_risk`."""
        return self._prepared.risk(
            labels, posterior, Options(None, None, None, symbols, logits, mask, word_ids, documents)
        )

    def decode_by_size(self, posterior: Posteriors, max_size: int | None = None) -> SizePath:
        """The least risk at each size up to `max_size`. See `hierisk.decode_by_size`."""
        prepared = self._on_hierarchy("decode_by_size")
        if max_size is not None:
            capped = prepared.settings._replace(constraints=(*self.constraints, Size(max=max_size)))
            prepared = OnHierarchy(capped, prepared.fitted)
        return prepared.policy.size_path(prepared.query(posterior))

    def rank(self, posterior: Posteriors) -> Ranked:
        """The best real-valued ranking of all nodes, under a `Ranking` loss. See `hierisk.rank`."""
        if not self.loss.ranks:
            raise HieriskError(
                f"rank needs a Ranking loss, not {self.loss!r}; for others use decode"
            )
        if self.constraints:
            raise HieriskError("rank orders all labels, and takes no constraints; use decode")
        prepared = self._on_hierarchy("rank")
        return prepared.policy.rank(prepared.query(posterior))

    def explain(
        self,
        posterior: ScoresLike,
        *,
        row: int = 0,
        nodes: Nodes = (),
        require: LabelsLike | None = None,
        forbid: LabelsLike | None = None,
        groups: Iterable[Hashable] | None = None,
        symbols: SymbolsLike | None = None,
        logits: bool | None = None,
        mask: PositionsLike | None = None,
        word_ids: PositionsLike | None = None,
        documents: Iterable[Hashable] | None = None,
    ) -> Explanation:
        """The reason for each decision in one row. See `explain` and `explain_sequence`."""
        prepared = self._prepared
        prepared.policy.check(groups)
        query = prepared.query(
            posterior, Options(groups, require, forbid, symbols, logits, mask, word_ids, documents)
        )
        return prepared.policy.explain(query, row, nodes)

    def warm_up(self) -> None:
        """Compile all that `decode` needs, or load it from the cache, so that no later call waits.

        It covers one row and batches, float32 and float64, dense and sparse scores, and `review`.
        It does not cover `k` above 1, `require`, `forbid` or `explain`.
        """
        warm_up(self)

    def _on_hierarchy(self, user: str) -> OnHierarchy:
        if not isinstance(self._prepared, OnHierarchy):
            raise HieriskError(f"{user} needs a decoder of labels, and this one is for sequences")
        return self._prepared

    def _new_rows(self, user: str) -> NewRows:
        return self._on_hierarchy(user).new_rows(user)

    def _fitted_for(self, user: str) -> Fitted:
        if (fitted := self._prepared.fitted) is None:
            raise NotFitted(f"{user} needs a fitted decoder; call fit(posterior, y) first")
        return fitted


def _checked_space(h: Any) -> Hierarchy | Rule | None:
    if isinstance(h, list | tuple) and all(isinstance(each, Rule) for each in h):
        return as_rule(h) or AnySequence()
    return h if h is None or isinstance(h, Rule) else checked_hierarchy(h)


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
