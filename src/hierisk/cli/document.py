"""A result that is written once: as text for people, or as JSON."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from hierisk._core.display import Listing, jsonable
from hierisk.cli import terminal
from hierisk.cli.options import in_output, output_option
from hierisk.io.output import open_output

Output = Annotated[Path | None, output_option("Write here.")]
Format = Annotated[
    Literal["auto", "table", "json"],
    in_output(None, "Default: a table, or JSON for -o *.json.", "--format"),
]


def write(result: Any, path: Path | None, format: str, shown: Listing | str | None = None) -> None:
    """A dict, or what has `to_dict`, if JSON is asked for; otherwise `shown`, or its own text."""
    is_named = path is not None and path.name.lower().endswith((".json", ".json.gz"))
    if format == "json" or (format == "auto" and is_named):
        fields = result if isinstance(result, dict) else result.to_dict()
        shown = json.dumps(jsonable(fields), indent=2, ensure_ascii=False, allow_nan=False)
    show(str(result) if shown is None else shown, path)


def show(shown: Listing | str, path: Path | None = None) -> None:
    if isinstance(shown, Listing) and path is None and sys.stdout.isatty():
        return terminal.show(shown.as_rich())
    text = shown.as_text() if isinstance(shown, Listing) else shown
    with open_output(path) as stream:
        stream.write(f"{text}\n".encode(errors="backslashreplace"))
