"""A decoder from options or from a file, and the scores of the one or several models it takes."""

import re
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument

import hierisk as hr
from hierisk.cli import terminal
from hierisk.cli.inputs import (
    HierarchyOptions,
    Input,
    PosteriorOptions,
    ReadingOptions,
    as_the_model_says,
)
from hierisk.cli.options import given, option, refuse, split_name
from hierisk.cli.problem import ConstraintOptions, LossOptions, SolverOptions, build_decoder
from hierisk.errors import HieriskError, counted, listing

Group = TypeVar("Group", PosteriorOptions, ReadingOptions)

ScoreFiles = Annotated[
    list[str],
    Argument(
        metavar="SCORES...",
        help="Scores in a wide or long table, JSON or fastText lines; - for standard input. "
        "A fitted decoder combines several models: give FILE or NAME=FILE for each.",
    ),
]
DecoderFile = Annotated[
    str | None,
    option(
        "FILE",
        "What hierisk calibrate wrote. It holds the loss, and the hierarchy or the rules.",
        "--decoder",
    ),
]

REMEMBERED = ("posterior", "partial", "stop", "samples", "seed", "scale", "missing", "unknown")
"""The options that say what a model's scores mean, and so hold for its later files too."""
_POSTERIORS = {
    "Conditionals": "conditionals",
    "Softmax": "softmax",
    "LocalSoftmax": "local-softmax",
    "Outcomes": "outcomes",
}


def named_files(arguments: Sequence[str]) -> dict[Hashable, str]:
    """Each model's file, under its NAME or else under the file's own name."""
    pairs = [split_name(argument) for argument in arguments]
    names = [name or Path(file).name for name, file in pairs]
    if len(set(names)) < len(names):
        names = [name or file for name, file in pairs]
    if len(set(names)) < len(names):
        raise HieriskError(f"two of the models have the same name or file: {listing(names)}")
    return {name: file for name, (_, file) in zip(names, pairs, strict=True)}


@contextmanager
def open_models(
    files: dict[Hashable, str],
    hierarchy: Any,
    posterior_options: PosteriorOptions,
    reading: ReadingOptions,
) -> Iterator[Input]:
    """`hierarchy` is as for `PosteriorOptions.open`. Several files give a dict of posteriors."""
    from hierisk.io.records import as_one_file
    from hierisk.io.scores.joined import JoinedScores, ModelColumns, SideBySide

    with ExitStack() as work:
        inputs: list[Input] = []
        for file in files.values():
            whole = work.enter_context(as_one_file(file))
            known = inputs[0].hierarchy if inputs else hierarchy
            inputs.append(work.enter_context(posterior_options.open(whole, known, reading)))
        if len(inputs) == 1:
            yield inputs[0]
            return
        by_file = {file: each.scores for file, each in zip(files.values(), inputs, strict=True)}
        if len(by_file) < len(files):
            raise HieriskError("one file is given for two models")
        joined = JoinedScores(by_file, work)
        models = {
            name: ModelColumns(len(each.scores.nodes), each.as_posterior, is_dense)
            for name, each, is_dense in zip(files, inputs, joined.are_dense, strict=True)
        }
        lacks = any(each.lacks_columns for each in inputs)
        omits_empty = all(each.omits_empty for each in inputs)
        yield Input(inputs[0].hierarchy, joined, SideBySide(models), omits_empty, lacks)


def load_decoder(
    path: str,
    fixed: dict[str, Any],
    loaded: "hr.Decoder | None" = None,
    *,
    for_sequences: bool | None,
) -> "hr.Decoder":
    """`fixed` are the options given that the decoder settles. With None, either kind will do."""
    from hierisk.decoding.access import is_for_sequences

    refuse(fixed, "does not go with --decoder, which has its own; give it to hierisk calibrate")
    decoder = loaded or hr.load_model(path)
    if not isinstance(decoder, hr.Decoder):
        raise HieriskError(f"{path} holds a classifier, not a decoder; use hierisk predict")
    if for_sequences not in (None, is_for_sequences(decoder)):
        kind, command = ("labels", "decode") if for_sequences else ("sequences", "sequence")
        raise HieriskError(f"{path} holds a decoder of {kind}; use hierisk {command}")
    return decoder


@dataclass(frozen=True)
class Setting:
    """What a command decodes with: a stored decoder, or the options that make one."""

    hierarchy_options: HierarchyOptions
    loss_options: LossOptions
    rules: ConstraintOptions
    solver: SolverOptions
    posterior_options: PosteriorOptions
    reading: ReadingOptions
    stored: "hr.Decoder | None" = None
    for_cafa: bool = False

    @property
    def groups(self) -> tuple[Any, ...]:
        """All the options but those of the hierarchy."""
        return self.loss_options, self.posterior_options, self.rules, self.solver, self.reading

    def with_file(self, path: str | None, loaded: "hr.Decoder | None" = None) -> "Setting":
        """With the decoder that --decoder names, and the way in which its scores were read."""
        if path is None:
            posterior_options, reading = as_the_model_says(self.posterior_options, self.reading)
            return replace(self, posterior_options=posterior_options, reading=reading)
        from hierisk.decoding import for_files, requirements_of

        fixed = (
            given(self.loss_options) | given(self.rules) | given(self.posterior_options, "repair")
        )
        decoder = load_decoder(path, fixed, loaded, for_sequences=False)
        needs = requirements_of(decoder)
        if (other := self.hierarchy_options.read()) is not None:
            _check_hierarchy(needs.hierarchy, other, path, self.hierarchy_options.hierarchy_file)
        how = _reading_of(needs)
        kind = how.get("posterior", "marginals")
        asked = given(self.posterior_options).get("posterior", kind)
        if needs.is_fitted and kind != asked:
            raise HieriskError(f"{path} was fitted with --posterior {kind}, not {asked}")
        posterior_options = _filled(self.posterior_options, how)
        reading = _filled(self.reading.with_classes(), how)
        stored = for_files(decoder.replace(**given(self.solver)))
        return replace(self, stored=stored, posterior_options=posterior_options, reading=reading)

    def hierarchy(self) -> "hr.Hierarchy | None":
        from hierisk.spaces.namespaces import within_namespaces

        if self.stored is not None:
            from hierisk.decoding import requirements_of

            return requirements_of(self.stored).hierarchy
        h = self.hierarchy_options.read()
        return within_namespaces(h, terminal.note) if h and self.for_cafa else h

    def decoder(self, h: "hr.Hierarchy") -> "hr.Decoder":
        if self.stored is None:
            return build_decoder(
                h, self.loss_options, self.rules, self.solver, self.posterior_options.repair
            )
        return self.stored if self.stored.h is not None else self.stored.replace(h=h)

    def files(self, arguments: Sequence[str]) -> dict[Hashable, str]:
        """The file of each of the decoder's models."""
        if self.stored is None and len(arguments) > 1:
            amount = counted(len(arguments), "score file")
            raise HieriskError(f"{amount} need a --decoder, from hierisk calibrate, to combine")
        return files_for((self.stored and self.stored.models) or (None,), arguments)

    def open(self, arguments: Sequence[str]) -> Any:
        return open_models(
            self.files(arguments), self.hierarchy, self.posterior_options, self.reading
        )


def files_for(
    models: Sequence[Hashable], arguments: Sequence[str], noun: str = "score"
) -> dict[Hashable, str]:
    if len(arguments) != len(models):
        fitted = "one model" if len(models) == 1 else f"the models {listing(models)}"
        amount = counted(len(arguments), f"{noun} file")
        raise HieriskError(f"the decoder was fitted on {fitted}, but is given {amount}")
    files = [split_name(arguments[0])[1]] if len(models) == 1 else _in_order(models, arguments)
    return dict(zip(models, files, strict=True))


def tally_of(decoder: "hr.Decoder", user: str, source: Input, mapper: Any) -> Any:
    """One pass over the scores, in flat memory, for the decoder's method that `user` names."""
    from hierisk.decoding.access import tallier
    from hierisk.pipeline import tally_batches

    tally = tallier(decoder, user)
    return tally_batches(tally, source.as_posterior, source.scores.batches(), mapper)


def _check_hierarchy(own: "hr.Hierarchy | None", other: "hr.Hierarchy", *files: str | None) -> None:
    if own is None:
        raise HieriskError(f"{files[0]} is for labels with no hierarchy; leave --hierarchy out")
    for noun, ours, theirs in (
        ("node", own.nodes, other.nodes),
        ("edge", own.edges, other.edges),
        ("rule", [own.rule], [other.rule]),
    ):
        if odd := sorted(set(map(_as_text, ours)) ^ set(map(_as_text, theirs))):
            raise HieriskError(
                f"{files[0]} was fitted for another hierarchy than {files[1]}: they differ in "
                f"{counted(len(odd), noun)}, {listing(odd)}. Leave --hierarchy out to use the "
                "decoder's own, or calibrate again"
            )


def _as_text(item: Hashable) -> str:
    return " -> ".join(map(str, item)) if isinstance(item, tuple) else str(item)


def _reading_of(needs: Any) -> dict[str, Any]:
    """What `calibrate` recorded, or else what a fit in Python implies."""
    implied: dict[str, Any] = {"scale": "raw"} if needs.takes_any_scores else {}
    if needs.posterior in _POSTERIORS:
        implied["posterior"] = _POSTERIORS[needs.posterior]
    if needs.partial:
        implied["partial"] = True
    if needs.is_fitted:  # filled columns are not the scores that it learnt from
        implied["missing"] = "zero" if needs.lacks_columns else "error"
    return implied | dict(needs.reading)


def _filled(group: Group, stored: dict[str, Any]) -> Group:
    names = set(vars(group)).intersection(stored, REMEMBERED).difference(given(group))
    return replace(group, **{name: stored[name] for name in names})


def _in_order(models: Sequence[Hashable], arguments: Sequence[str]) -> list[str]:
    """Swapped files would give a plausible answer, so their order is checked where names can."""
    names, pairs = list(map(str, models)), [split_name(argument) for argument in arguments]
    if any(name for name, _ in pairs):
        if {name for name, _ in pairs} != set(names):
            raise HieriskError(f"the decoder's models are {listing(names)}; name each once")
        return [dict(pairs)[name] for name in names]
    if set(by_name := named_files(arguments)) == set(names):
        return [by_name[name] for name in names]
    for at, file in enumerate(arguments):
        named = [name for name in names if _own_words(name, names) & _words(Path(file).name)]
        if named and names[at] not in named:
            raise HieriskError(
                f"{file} is named like the model {named[0]!r}, but stands in the place of "
                f"{names[at]!r}. Give the files in the order {listing(names)}, or each as NAME=FILE"
            )
    taken = (f"{file} as {name!r}" for file, name in zip(arguments, names, strict=True))
    terminal.note(f"took {', '.join(taken)}")
    return list(arguments)


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", name.casefold()))


def _own_words(name: str, names: Sequence[str]) -> set[str]:
    return _words(name).difference(*(_words(other) for other in names if other != name))
