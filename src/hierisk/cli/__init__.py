"""The command line. Commands import the library when they run, which keeps `--help` quick."""

from typing import Annotated

import typer

from hierisk import __version__
from hierisk.cli import (
    cafa,
    calibrate,
    decode,
    evaluate,
    explain,
    fit,
    information,
    inspect,
    monitor,
    predict,
    sequence,
    terminal,
    warm_up,
)
from hierisk.cli.signals import stopping_cleanly
from hierisk.errors import HieriskError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(no_args_is_help=True)(calibrate.calibrate)
app.command(no_args_is_help=True)(decode.decode)
app.command(no_args_is_help=True)(monitor.monitor)
app.command(no_args_is_help=True)(sequence.sequence)
app.command(no_args_is_help=True)(fit.fit)
app.command(no_args_is_help=True)(predict.predict)
app.command(no_args_is_help=True)(evaluate.evaluate)
app.command(no_args_is_help=True)(explain.explain)
app.command(no_args_is_help=True)(inspect.inspect)
app.command(no_args_is_help=True)(information.accretion)
app.command(no_args_is_help=True)(information.baseline)
app.command(no_args_is_help=True)(cafa.cafa)
app.command()(warm_up.warm_up)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"hierisk {__version__}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Turn any model's scores into the valid prediction with the least expected loss."""


def main() -> None:
    """Run the program, and report a user's mistake as one message."""
    try:
        with stopping_cleanly(), terminal.warnings_as_notes(), terminal.slow_work_shown():
            app(prog_name="hierisk")
    except HieriskError as error:
        terminal.fail(terminal.worded(error))
    except MemoryError:
        terminal.fail("out of memory; split the input by rows, or lower --jobs")
