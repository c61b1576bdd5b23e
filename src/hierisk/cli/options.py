"""What the commands' options share: their grouping, a few declarations, and checks of files."""

import os
from collections.abc import Callable, Iterable
from dataclasses import fields, is_dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from hierisk.cli.terminal import flag
from hierisk.errors import HieriskError
from hierisk.io.source import text_encoding


def panel(title: str | None) -> Callable[..., Any]:
    """Makes the options that `--help` lists under `title`."""

    def option(metavar: str | None, help: str, *flags: str, **settings: Any) -> Any:
        return Option(*flags, metavar=metavar, help=help, rich_help_panel=title, **settings)

    return option


def output_option(help: str, *, panel: str | None = "Output") -> Any:
    return Option("--output", "-o", metavar="OUT", readable=False, help=help, rich_help_panel=panel)


ScoreFile = Annotated[
    str,
    Argument(
        metavar="SCORES",
        help="Scores in a wide or long table, JSON or fastText lines, or an array in .npy, .npz or "
        "safetensors; gzip too; - for standard input.",
    ),
]
Jobs = Annotated[
    int | None,
    Option("--jobs", "-j", min=1, metavar="N", help="Threads to decode with. Default: every core."),
]
TimeLimit = Annotated[
    float | None, panel("Solver")("SECONDS", "For each integer program. Default: 60.")
]
_Encoding = Annotated[
    str | None,
    panel(None)(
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


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Replace each dataclass parameter by its fields, and build it again for the call.

    The command also gets --encoding, which holds for every text file that it reads.
    """
    own = signature(command).parameters
    groups: dict[str, Any] = {
        name: p.annotation for name, p in own.items() if is_dataclass(p.annotation)
    }

    @wraps(command)
    def run(encoding: str | None, **values: Any) -> None:
        built = {
            name: group(**{field.name: values.pop(field.name) for field in fields(group)})
            for name, group in groups.items()
        }
        with text_encoding(encoding):
            command(**values, **built)

    flat = [
        member.replace(kind=Parameter.KEYWORD_ONLY)
        for name, parameter in own.items()
        for member in (
            signature(groups[name]).parameters.values() if name in groups else [parameter]
        )
    ]
    flat.append(Parameter("encoding", Parameter.KEYWORD_ONLY, default=None, annotation=_Encoding))
    run.__signature__ = Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {member.name: member.annotation for member in flat}
    return run


def given(group: Any, *names: str) -> dict[str, Any]:
    """The fields, all or those named, that the user moved from their default."""
    return {
        field.name: value
        for field in fields(group)
        if (not names or field.name in names)
        and (value := getattr(group, field.name)) != field.default
    }


def refuse(options: dict[str, Any], reason: str) -> None:
    """Stop at an option that would have no effect."""
    for name in options:
        raise HieriskError(f"{flag(name)} {reason}")


def check_standard_input(files: list[str | None]) -> None:
    if files.count("-") > 1:
        raise HieriskError("standard input can hold only one of the input files")


def output_path(path: Path | None, inputs: Iterable[str | None]) -> Path | None:
    """The file that -o names, or None for standard output."""
    if path is None or _is_standard_output(path):
        return None
    if any(_is_same_file(path, name) for name in inputs if name):
        raise HieriskError(f"{path} is an input of this command; give -o another name")
    return path


def _is_standard_output(path: Path) -> bool:
    try:
        return path == Path("-") or os.path.samestat(path.stat(), os.fstat(1))
    except OSError:
        return False


def _is_same_file(path: Path, other: str) -> bool:
    try:
        return path.is_file() and path.samefile(other)
    except OSError:
        return False
