"""Groups of options: a command takes one dataclass where Typer sees each of its fields."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Any

from hierisk.cli.terminal import flag
from hierisk.errors import HieriskError


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Replace each dataclass parameter by its fields, and build it again for the call."""
    own = signature(command).parameters
    groups: dict[str, Any] = {
        name: p.annotation for name, p in own.items() if is_dataclass(p.annotation)
    }

    @wraps(command)
    def run(**values: Any) -> None:
        built = {
            name: group(**{field.name: values.pop(field.name) for field in fields(group)})
            for name, group in groups.items()
        }
        command(**values, **built)

    flat = [
        member.replace(kind=Parameter.KEYWORD_ONLY)
        for name, parameter in own.items()
        for member in (
            signature(groups[name]).parameters.values() if name in groups else [parameter]
        )
    ]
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
