"""What the commands' options share: their grouping, a few declarations, and checks of files."""

import atexit
import gc
import os
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import fields, is_dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from typer import Option
from typer.models import ArgumentInfo

from hierisk.cli.terminal import flag
from hierisk.errors import HieriskError
from hierisk.io.source import InputFile

# Modules, kernels and nodes last to the end, so frequent searches for garbage only waste time.
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def panel(title: str | None) -> Callable[..., Any]:
    """Makes the options that `--help` lists under `title`."""

    def declare(metavar: str | None, help: str, *flags: str, **settings: Any) -> Any:
        return Option(*flags, metavar=metavar, help=help, rich_help_panel=title, **settings)

    return declare


option = panel(None)
in_output = panel("Output")


def output_option(help: str, *, panel: str | None = "Output") -> Any:
    return Option("--output", "-o", metavar="OUT", readable=False, help=help, rich_help_panel=panel)


def file_option(help: str, *flags: str) -> Any:
    """For a second output, beside that of -o."""
    return in_output("FILE", help, *flags, readable=False)


Jobs = Annotated[
    int | None, option("N", "Threads to decode with. Default: every core.", "--jobs", "-j", min=1)
]
TimeLimit = Annotated[
    float | None, panel("Solver")("SECONDS", "For each integer program. Default: 60.")
]
_Encoding = Annotated[
    str | None,
    option(
        "NAME",
        "The encoding of the text files read, such as latin-1 or shift_jis. "
        "Default: UTF-8, UTF-16 or Windows-1252.",
    ),
]
Unknown = Annotated[
    Literal["error", "drop"],
    panel("Reading scores")(None, "What to do with a label that the hierarchy lacks."),
]
Scale = Annotated[
    Literal["probability", "logit", "percent"],
    panel("Reading scores")(None, "What the scores are."),
]


label_panel = panel("Columns of the labels")
IdColumn = Annotated[
    str | None, label_panel("NAME", "The column of ids: a name, a number, or none.")
]
LabelColumn = Annotated[str | None, label_panel("NAME", "The column of labels, or several: A,B.")]
MarkColumn = Annotated[
    str | None, label_panel("NAME", "The column of 0 and 1 that says if a label is true, or none.")
]
LabelSeparator = Annotated[
    str | None, label_panel("TEXT", "The separator between labels in a cell.")
]


def delimiter(declare: Callable[..., Any]) -> Any:
    return declare("CHAR", "The delimiter between cells, such as '|' or tab.")


def header(declare: Callable[..., Any], name: str = "header") -> Any:
    return declare(None, "Whether the first row names the columns.", f"--{name}/--no-{name}")


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Replace each dataclass parameter by its fields, and build it again for the call.

    The command also gets --encoding, which holds for every text file that it reads. Its inputs
    are its arguments and the text options whose metavar has FILE; its outputs are of type Path.
    It gets None for an `output` that is standard output.
    """
    members = {member.name: member for member in _members(command)}

    @wraps(command)
    def run(encoding: str | None, **values: Any) -> None:
        inputs = [name for name, member in members.items() if _is_input(member)]
        values |= {name: _with_encoding(values[name], encoding) for name in inputs}
        outputs = {name: value for name, value in values.items() if isinstance(value, Path)}
        _check_files([file for name in inputs for file in _listed(values[name])], outputs)
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)
        _called(command, values | {"output": output_path(values.get("output"))})

    flat = [member.replace(kind=Parameter.KEYWORD_ONLY) for member in members.values()]
    flat.append(Parameter("encoding", Parameter.KEYWORD_ONLY, default=None, annotation=_Encoding))
    run.__signature__ = Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {member.name: member.annotation for member in flat}
    return run


def _members(taker: Any) -> Iterator[Parameter]:
    for each in signature(taker).parameters.values():
        yield from _members(each.annotation) if is_dataclass(each.annotation) else [each]


def _called(taker: Any, values: dict[str, Any]) -> Any:
    kinds = {name: each.annotation for name, each in signature(taker).parameters.items()}
    groups = {name: _called(kind, values) for name, kind in kinds.items() if is_dataclass(kind)}
    return taker(**{name: (values | groups)[name] for name in kinds})


def given(group: Any, *names: str) -> dict[str, Any]:
    """The fields, all or those named, that the user moved from their default."""
    return {
        field.name: value
        for field in fields(group)
        if (not names or field.name in names)
        and (value := getattr(group, field.name)) != field.default
    }


def given_among(groups: Iterable[Any], but: Container[str] = ()) -> dict[str, Any]:
    return {k: v for group in groups for k, v in given(group).items() if k not in but}


def prefixed(group: Any, prefix: str) -> dict[str, Any]:
    """The fields whose names begin so, under the rest of their names."""
    return {k.removeprefix(prefix): v for k, v in vars(group).items() if k.startswith(prefix)}


def refuse(options: dict[str, Any], reason: str) -> None:
    """Stop at an option that would have no effect."""
    for name in options:
        raise HieriskError(f"{flag(name)} {reason}")


def _is_input(member: Parameter) -> bool:
    declared = get_args(member.annotation)[-1]
    return isinstance(declared, ArgumentInfo) or "FILE" in (declared.metavar or "")


def _with_encoding(value: Any, encoding: str | None) -> Any:
    if isinstance(value, list | tuple):
        return [InputFile(each, encoding) for each in value]
    return InputFile(value, encoding) if isinstance(value, str) else value


def _listed(value: Any) -> list[str]:
    given = value if isinstance(value, list) else [value]
    return [split_name(each)[1] for each in given if isinstance(each, str)]


def split_name(argument: str) -> tuple[str | None, str]:
    """NAME=FILE as its parts. A file whose own name has that form is just that file."""
    name, sign, file = argument.partition("=")
    if not (sign and name) or "/" in name or os.path.exists(argument):  # noqa: PTH110
        return None, argument
    return name, InputFile(file, getattr(argument, "encoding", None))


def _check_files(inputs: list[str], outputs: dict[str, Path]) -> None:
    if inputs.count("-") > 1:
        raise HieriskError("standard input can hold only one of the input files")
    taken: dict[str, str] = {}
    for name, path in outputs.items():
        option = "-o" if name == "output" else flag(name)
        if output_path(path) is None:
            continue
        if any(_is_same_file(path, file) for file in inputs):
            raise HieriskError(f"{path} is an input of this command; give {option} another name")
        if (other := taken.setdefault(os.path.realpath(path), option)) != option:
            raise HieriskError(f"{option} and {other} both name {path}; give each its own file")


def output_path(path: Path | None) -> Path | None:
    """The file that -o names, or None for standard output."""
    return None if path is None or _is_standard_output(path) else path


def _is_standard_output(path: Path) -> bool:
    try:
        return path == Path("-") or os.path.samestat(path.stat(), os.fstat(1))
    except (OSError, ValueError):
        return False


def _is_same_file(path: Path, other: str) -> bool:
    try:
        return path.is_file() and path.samefile(other)
    except (OSError, ValueError):
        return False
