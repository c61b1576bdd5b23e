"""Describes hierisk's public surface. Run this at each release, to add its snapshot:

    python tests/release/surface.py CHECKOUT tests/release/surfaces/COMMIT.json

CHECKOUT is the release's source, whose manual says what is public; the hierisk that Python imports
must be the one in it. A snapshot is never edited afterwards.
"""

import dataclasses
import inspect
import json
import re
import sys
from enum import Enum
from functools import cache, reduce
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from typer.main import get_command

import hierisk as hr
from hierisk.cli import app

SPECIAL = {"__and__", "__or__", "__invert__", "__call__", "__contains__", "__getitem__"}
SPECIAL |= {"__iter__", "__len__"}
ENTRY = re.compile(r"^::: hierisk\.(\S+)\n((?: .*\n)*)", re.MULTILINE)
# Its constructor takes a private type, so no program can call it.
ONLY_RETURNED = {"dask.LazyDecision"}

H = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
SCORES = np.array([[0.9, 0.7, 0.1], [0.8, 0.2, 0.6]])
TRUTH = SCORES > 0.5
BITS = [[0.9, 0.4]]


def fitted(model):
    return model.fit(np.tile(SCORES, (10, 1)), np.tile(TRUTH, (10, 1)))


def drawn(display, *arguments):
    return display(*arguments, H, ax=Figure().add_subplot())


def naive_bayes():
    from sklearn.naive_bayes import GaussianNB

    return GaussianNB()


# Some attributes exist only on an instance, and some types have no public name. A key that ends in
# "()" stands for what that function returns.
INSTANCES = {
    "Hierarchy": lambda: H,
    "Conditionals": lambda: hr.Conditionals(SCORES),
    "Softmax": lambda: hr.Softmax([[0.3, 0.7]], ["cat", "dog"]),
    "Outcomes": lambda: hr.Outcomes([{"animal"}], [[1]]),
    "Decision": lambda: hr.decode(SCORES, H),
    "decode_by_size()": lambda: hr.decode_by_size(SCORES, H, max_size=2),
    "rank()": lambda: hr.rank(SCORES, H),
    "explain()": lambda: hr.explain(SCORES, H, row=0),
    "explain()[node]()": lambda: hr.explain(SCORES, H, row=0)["cat"],
    "decode_sequences()": lambda: hr.decode_sequences(BITS),
    "decode_sequences().k_best()": lambda: hr.decode_sequences(BITS, k=2).k_best(0)[0],
    "explain_sequence()": lambda: hr.explain_sequence(BITS, hr.sequences.parity()),
    "explain_sequence()[position]()": lambda: hr.explain_sequence(BITS, hr.sequences.parity())[0],
    "sequences.parity()": lambda: hr.sequences.parity(),
    "Calibrator": lambda: fitted(hr.Calibrator("sigmoid", H)),
    "ChainRuleClassifier": lambda: fitted(hr.ChainRuleClassifier(naive_bayes(), H)),
    "HierarchicalClassifier": lambda: fitted(hr.HierarchicalClassifier(H, random_state=0)),
    "DecodedClassifier": lambda: hr.DecodedClassifier(naive_bayes(), H).fit(
        np.tile(SCORES, (10, 1)), ["cat", "dog"] * 10
    ),
    "plot.DecisionDisplay": lambda: drawn(hr.plot.DecisionDisplay.from_posterior, SCORES),
    "plot.ReliabilityDisplay": lambda: drawn(
        hr.plot.ReliabilityDisplay.from_predictions, TRUTH, SCORES
    ),
}


def named(name):
    return reduce(getattr, name.split("."), hr)


@cache
def holder(name):
    """The object on which to look for the members of `name`."""
    return INSTANCES[name]() if name in INSTANCES else named(name)


def fields(value):
    if dataclasses.is_dataclass(value):
        return [field.name for field in dataclasses.fields(value)]
    return list(getattr(value, "_fields", ()))


def plain(value):
    """A default as text. Of an object only the class counts, as it may gain options."""
    if isinstance(value, Enum):
        return plain(value.value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        return f"{value:.12g}"
    if value is None or isinstance(value, str | bool):
        return repr(value)
    if isinstance(value, Path):
        return repr(value.as_posix())
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(plain, value))}]"
    return getattr(value, "__name__", type(value).__name__)


def parameters(function):
    """Each parameter as [name, kind] or [name, kind, default]."""
    return [
        [p.name, p.kind.name.lower(), *([] if p.default is p.empty else [plain(p.default)])]
        for p in inspect.signature(function).parameters.values()
        if p.name != "self" and not p.name.startswith("_")
    ]


def member(owner, name):
    """A method's parameters, or None for data. Raises AttributeError if there is no such member."""
    if name in fields(owner):
        return None
    value = getattr(owner, name)
    if name in SPECIAL - {"__call__"} or not (inspect.isroutine(value) and callable(value)):
        return None
    return parameters(value)


def is_shown(name, options):
    """Whether an API page lists the member, given the text of its mkdocstrings options."""
    if listed := re.search(r"members: \[(.*)\]", options):
        return name in listed[1].split(", ")
    given = re.search(r"filters: (.*)", options)
    filters = json.loads(given[1]) if given else ["!^_"]
    verdicts = [rule[0] != "!" for rule in filters if re.search(rule.lstrip("!"), name)]
    return verdicts[-1] if verdicts else any(rule[0] == "!" for rule in filters)


def members(owner, manual, options):
    kind = owner if inspect.isclass(owner) else type(owner)
    ours = [base for base in kind.__mro__ if base.__module__.startswith("hierisk")]
    prose = manual + "".join(base.__doc__ or "" for base in ours)
    names = {name for base in ours for name in vars(base)} | set(fields(owner))
    # Single letters in the manual are symbols of its formulas.
    names |= set(getattr(owner, "__dict__", ())) & set(re.findall(r"`(\w\w+)`", prose))
    # scikit-learn writes set_fit_request and its like, and differently in each version.
    names = {name for name in names if not re.fullmatch(r"set_\w+_request", name)}
    return {
        name: member(owner, name)
        for name in sorted(names)
        if name in SPECIAL
        or (name[0] != "_" and (name in fields(owner) or is_shown(name, options)))
    }


def public_names(checkout):
    """Each name of the API pages, with the options that say which of its members are listed."""
    pages = "".join(page.read_text("utf-8") for page in (checkout / "docs/api").glob("*.md"))
    names = {}
    for name, options in sorted(ENTRY.findall(pages)):
        if inspect.ismodule(named(name)):
            names |= {f"{name}.{inner}": options for inner in named(name).__all__}
        else:
            names[name] = options
    return names


def python_surface(checkout):
    manual = "".join(page.read_text("utf-8") for page in (checkout / "docs").rglob("*.md"))
    names = public_names(checkout)
    classes = [name for name in names if inspect.isclass(named(name))]
    return {
        "signatures": {
            name: None if name.endswith(("Error", "Warning")) else parameters(named(name))
            for name in names
            if name not in ONLY_RETURNED
        },
        "members": {
            name: members(holder(name), manual, names.get(name, ""))
            for name in sorted({*classes, *INSTANCES})
        },
    }


def command_parameter(parameter):
    # Older versions of Typer use Click's types.
    accepted = getattr(parameter, "type_descriptor", None) or parameter.type
    return {
        "required": parameter.required,
        "default": plain(parameter.default),
        "values": 0 if getattr(parameter, "is_flag", False) else parameter.nargs,
        "repeats": parameter.multiple,
        "choices": [getattr(c, "value", c) for c in getattr(accepted, "choices", None) or ()],
    }


def command(definition):
    described = {"arguments": [], "options": {}}
    for parameter in definition.params:
        facts = command_parameter(parameter)
        if parameter.param_type_name == "argument":
            described["arguments"].append(facts)
        else:
            # The spellings of one option, such as -o and --output, must stay one option.
            described["options"][" ".join(parameter.opts)] = facts
            if parameter.secondary_opts:
                described["options"][" ".join(parameter.secondary_opts)] = facts
    return described


def commands():
    program = get_command(app)
    described = {"hierisk": command(program)}
    return described | {name: command(each) for name, each in program.commands.items()}


def one_entry_a_line(snapshot):
    def section(entries):
        return ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in entries.items())

    parts = (f'"{name}": {{\n{section(entries)}\n}}' for name, entries in snapshot.items())
    return "{\n" + ",\n".join(parts) + "\n}\n"


if __name__ == "__main__":
    checkout, target = map(Path, sys.argv[1:])
    if not Path(hr.__file__).is_relative_to(checkout.resolve()):
        sys.exit(f"Python imports {hr.__file__}; set PYTHONPATH to {checkout / 'src'}")
    target.write_text(
        one_entry_a_line(python_surface(checkout) | {"commands": commands()}), "utf-8"
    )
