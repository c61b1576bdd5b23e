"""Whatever could be called in a release can still be called, in the same way."""

import json
from pathlib import Path

import pytest

from tests.release import surface

SNAPSHOTS = {
    path.stem: json.loads(path.read_text("utf-8"))
    for path in sorted(Path(__file__).with_name("surfaces").glob("*.json"))
}

NOW_AUTOMATIC = {"missing", "missing_ids", "unpredicted", "--missing", "--unpredicted"}
"""Options whose released default gave wrong results. The changelog has their upgrade steps."""
FROM_THE_DECODER = {("--scale", "'probability'", "None")}
"""Defaults that are what they were, unless the command is given a --decoder."""


def released(section):
    return pytest.mark.parametrize(
        ("name", "then"),
        [
            pytest.param(name, then, id=f"{release}-{name}")
            for release, snapshot in SNAPSHOTS.items()
            for name, then in snapshot[section].items()
        ],
    )


def signature_breaks(then, now):
    """The ways in which a call that suited the parameters `then` may not suit `now`."""
    places = {name: place for place, (name, *_) in enumerate(now)}
    for place, (name, kind, *default) in enumerate(then):
        if kind.startswith("var_"):
            if kind not in [each[1] for each in now]:
                yield f"the {kind} parameter is gone"
        elif name not in places:
            yield f"{name} is gone"
        else:
            _, new_kind, *new_default = now[places[name]]
            if new_kind not in (kind, "positional_or_keyword"):
                yield f"{name} was {kind}, and is {new_kind}"
            if kind != "keyword_only" and places[name] != place:
                yield f"{name} has moved from place {place} to {places[name]}"
            if default and default != new_default and name not in NOW_AUTOMATIC:
                yield f"the default of {name} was {default}, and is {new_default}"
    known = {name for name, *_ in then}
    for name, kind, *default in now:
        if name not in known and not default and not kind.startswith("var_"):
            yield f"{name} is new and required"


def parameter_breaks(name, then, now):
    if now["required"] and not then["required"]:
        yield f"{name} has become required"
    is_known = name in NOW_AUTOMATIC or (name, then["default"], now["default"]) in FROM_THE_DECODER
    if not then["required"] and now["default"] != then["default"] and not is_known:
        yield f"the default of {name} was {then['default']}, and is {now['default']}"
    if now["values"] != then["values"] and (then["values"], now["values"]) != (1, -1):
        yield f"{name} took {then['values']} values, and takes {now['values']}"
    if then["repeats"] and not now["repeats"]:
        yield f"{name} can no longer be repeated"
    if now["choices"] and not (then["choices"] and set(then["choices"]) <= set(now["choices"])):
        yield f"{name} took {then['choices'] or 'any value'}, and takes {now['choices']}"


def command_breaks(then, now):
    if len(now["arguments"]) < len(then["arguments"]):
        yield "an argument is gone"
    for place, pair in enumerate(zip(then["arguments"], now["arguments"], strict=False)):
        yield from parameter_breaks(f"argument {place}", *pair)
    if any(each["required"] for each in now["arguments"][len(then["arguments"]) :]):
        yield "an argument is new and required"
    unmatched = dict(now["options"])
    for spellings, facts in then["options"].items():
        heirs = [each for each in unmatched if set(spellings.split()) <= set(each.split())]
        if heirs:
            yield from parameter_breaks(spellings, facts, unmatched.pop(heirs[0]))
        else:
            yield f"no option is spelt {spellings}"
    yield from (f"{name} is new and required" for name in unmatched if unmatched[name]["required"])


@released("signatures")
def test_a_name_takes_the_same_arguments(name, then):
    value = surface.named(name)
    if then is None:
        assert issubclass(value, Exception)
    else:
        assert list(signature_breaks(then, surface.parameters(value))) == []


@released("members")
def test_a_type_keeps_its_members(name, then):
    owner, breaks = surface.holder(name), []
    for member, parameters in then.items():
        try:
            now = surface.member(owner, member)
        except AttributeError:
            breaks.append(f"{member} is gone")
            continue
        if (parameters is None) != (now is None):
            breaks.append(f"{member} has changed between data and a method")
        elif parameters is not None:
            breaks += [f"{member}: {each}" for each in signature_breaks(parameters, now)]
    assert breaks == []


@released("commands")
def test_a_command_takes_the_same_words(name, then):
    assert list(command_breaks(then, surface.commands()[name])) == []


@pytest.mark.parametrize(
    ("changed", "breaks"),
    [
        (lambda a, b=1, *, c=2, d=3: 0, False),
        (lambda a=0, b=1, c=2: 0, False),
        (lambda x, b=1, *, c=2: 0, True),
        (lambda a, d=3, b=1, *, c=2: 0, True),
        (lambda a, *, b=1, c=2: 0, True),
        (lambda a, /, b=1, *, c=2: 0, True),
        (lambda a, b=5, *, c=2: 0, True),
        (lambda a, b=1, *, c: 0, True),
        (lambda a, b=1, *, c=2, d: 0, True),
    ],
)
def test_only_a_compatible_signature_passes(changed, breaks):
    then = surface.parameters(lambda a, b=1, *, c=2: 0)
    assert any(signature_breaks(then, surface.parameters(changed))) == breaks


@pytest.mark.parametrize(
    ("spellings", "change", "breaks"),
    [
        ("--format -f --as", {"choices": ["csv", "tsv", "json"]}, False),
        ("--format", {}, True),
        ("--format -f", {"choices": ["csv"]}, True),
        ("--format -f", {"default": "'tsv'"}, True),
        ("--format -f", {"required": True}, True),
        ("--format -f", {"values": 0}, True),
        ("--format -f", {"repeats": False}, True),
    ],
)
def test_only_a_compatible_option_passes(spellings, change, breaks):
    facts = {"required": False, "default": "'csv'", "values": 1, "repeats": True}
    facts["choices"] = ["csv", "tsv"]
    then = {"arguments": [], "options": {"--format -f": facts}}
    now = {"arguments": [], "options": {spellings: facts | change}}
    assert any(command_breaks(then, now)) == breaks
