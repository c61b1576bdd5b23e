"""The library's errors and warnings in the words of the command line."""

import ast
import re
import warnings
from inspect import signature
from pathlib import Path
from typing import Literal, get_args, get_origin

import polars as pl
import pytest
from typer.main import get_command

import hierisk as hr
from hierisk.cli import app, terminal
from hierisk.errors import Line, Option, Row, warn
from hierisk.pipeline import Batch, run_batch

SOURCE = Path(hr.__file__).parent
COMMANDS = get_command(app).commands
# The keywords of functions and classes that no command calls, or never with a wrong value.
PYTHON_ONLY = {
    "lower_bound",
    *("calibration", "cv", "encode", "estimator", "local", "min_examples", "sample_weight"),
    *("depth", "ids", "missing_ids", "overwrite", "paths", "predictions", "priors"),
    *("constraints", "documents", "logits", "mask", "tags", "word_ids"),
    *("average", "ax", "max_nodes", "max_terms", "per"),
}


def options_in_messages():
    for file in sorted(SOURCE.rglob("*.py")):
        tree = ast.parse(file.read_text(encoding="utf-8"))
        names = {
            alias.asname or alias.name
            for node in ast.walk(tree)
            if isinstance(node, ast.ImportFrom) and node.module == "hierisk.errors"
            for alias in node.names
            if alias.name == "Option"
        }
        for node in ast.walk(tree):
            match node:
                case ast.Call(ast.Name(called), [ast.Constant(name), *rest]) if called in names:
                    value = getattr(rest[0], "value", None) if rest else None
                    yield f"{file.relative_to(SOURCE)}:{node.lineno}", name, value


def choices_in(hint):
    if get_origin(hint) is Literal:
        return set(get_args(hint))
    return set().union(*map(choices_in, get_args(hint)))


def is_real(name, value):
    return all(takes(flag, value) for flag in terminal.flag(name).split(", "))


def takes(flag, value):
    choices = [
        choices_in(signature(command.callback).parameters[parameter.name].annotation)
        for command in app.registered_commands
        for parameter in COMMANDS[command.callback.__name__.replace("_", "-")].params
        if flag in parameter.opts
    ]
    values = set(re.split(", | or ", value)) if isinstance(value, str) else set()
    return any(not each or values <= each for each in choices)


def test_every_option_in_a_message_is_a_flag_with_that_choice():
    found = list(options_in_messages())
    assert len(found) > 20
    assert not is_real("loss", "hamming-loss")
    assert [each for each in found if each[1] not in PYTHON_ONLY and not is_real(*each[1:])] == []


@pytest.mark.parametrize(
    ("part", "words"),
    [
        (Option("time_limit", 5), "--time-limit 5"),
        (Option("min_size", 1), "--min-size 1"),
        (Option("min_size", 0), "--min-size 0"),
        (Option("loss", "tree-distance", python="TreeDistance"), "--loss tree-distance"),
        (Option("single_path", True), "--single-path"),
        (Option("sqrt", False), "no --sqrt"),
        (Option("n_jobs"), "--jobs"),
        (Row(3, "007"), "id '007'"),
        (Line("a.csv", 2), "a.csv, line 2"),
        ("row 3 has time_limit=5", "row 3 has time_limit=5"),
    ],
)
def test_fields_are_worded_and_text_is_left_alone(part, words):
    assert terminal.worded(hr.HieriskError(part)) == words


def test_a_warning_from_every_batch_is_one_note(capsys):
    with terminal.warnings_as_notes():
        for ids in (["a", "b"], ["c", "d"]):
            batch = Batch(pl.Series(ids), None)
            run_batch(lambda _: warn(Row(1), " needs ", Option("scale", "logit")), batch)
        warn("something else")
    assert capsys.readouterr().err == "note: id 'b' needs --scale logit\nnote: something else\n"


def test_other_warnings_stay_warnings(capsys):
    with pytest.warns(RuntimeWarning), terminal.warnings_as_notes():
        warnings.warn("overflow", RuntimeWarning, stacklevel=1)
    assert not capsys.readouterr().err


@pytest.mark.parametrize("name", [name for name in COMMANDS if name != "warm-up"])
def test_every_command_that_reads_text_takes_an_encoding(name):
    assert any("--encoding" in parameter.opts for parameter in COMMANDS[name].params)


def test_the_encoding_holds_for_every_file(run):
    files = {
        "s.csv": "id,猫,動物\n私,0.4,0.9\n",
        "h.csv": "parent,child\n動物,猫\n",
        "c.csv": "猫,2\n動物,1\n",
    }
    results = []
    for encoding in ("utf-8", "shift_jis"):
        for name, text in files.items():
            Path(name).write_text(text, encoding=encoding)
        arguments = f"decode s.csv --hierarchy h.csv --costs c.csv --encoding {encoding}"
        results.append(run(*arguments.split()))
    assert results[0] == results[1]
    assert "私,動物,0.9" in results[1].out
    assert "--encoding must name" in run("decode", "s.csv", "--encoding", "nonsense").err
