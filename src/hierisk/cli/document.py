"""A result that is written once: as text for people, or as JSON."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from hierisk._core.display import jsonable
from hierisk.cli.options import output_option
from hierisk.io.output import open_output

Output = Annotated[Path | None, output_option("Write here.")]
Format = Annotated[
    Literal["auto", "table", "json"],
    Option("--format", help="Default: a table, or JSON for -o *.json.", rich_help_panel="Output"),
]


def wants_json(path: Path | None, format: str) -> bool:
    if format == "auto" and path is not None:
        return path.name.lower().endswith((".json", ".json.gz"))
    return format == "json"


def write_json(document: dict[str, Any], path: Path | None) -> None:
    write_text(json.dumps(jsonable(document), indent=2, ensure_ascii=False, allow_nan=False), path)


def write_text(text: str, path: Path | None) -> None:
    with open_output(path) as stream:
        stream.write(f"{text}\n".encode(errors="backslashreplace"))
