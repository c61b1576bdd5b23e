"""Input past each limit is refused by a process that has little memory."""

import gzip
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from hierisk import HieriskError
from hierisk._core import limits

LIMITS = {x.variable: x for x in vars(limits).values() if isinstance(x, limits.Limit)}
MEBIBYTE = 2**20

# Each case is a limit, a value for it or None for the default, and what must be refused.
CASES = {
    "nodes": ("NODES", 1000, "hr.read_hierarchy('chain')"),
    "edges": ("EDGES", 1000, "hr.read_hierarchy('chain')"),
    "endless line": ("LINE_BYTES", None, "scores('-')"),
    "one line in gzip": ("LINE_BYTES", None, "scores('line.gz')"),
    "gzip bomb as a hierarchy": ("FILE_BYTES", 32 * MEBIBYTE, "hr.read_hierarchy('rows.gz')"),
    "gzip bomb as a data set": ("FILE_BYTES", 32 * MEBIBYTE, "hr.read_dataset('rows.gz')"),
    "features": ("FEATURES", None, "hr.read_dataset('wide')"),
    "nesting": ("NESTING", None, "hr.read_hierarchy('deep')"),
    "table": (
        "TABLE_CELLS",
        None,
        "hr.decode_sequences(even(1, 10**5), sequences.count(1, min=50_000))",
    ),
    "states": (
        "AUTOMATON_STATES",
        None,
        "hr.decode_sequences(even(1, 4), sequences.regex('((0{999}){999}){999}'))",
    ),
    "arcs": (
        "AUTOMATON_ARCS",
        1000,
        "hr.decode_sequences(even(1, 40), sequences.regex('[01]*1[01]{30}'))",
    ),
    "grammar": (
        "GRAMMAR_LENGTH",
        None,
        "hr.decode_sequences(even(1, 10**5), sequences.Grammar({'S': [['S', 'S'], [0], [1]]}))",
    ),
}
PROGRAM = """
import json, os, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**29,) * 2)
resource.setrlimit(resource.RLIMIT_FSIZE, (2**29,) * 2)
import numpy as np
import hierisk as hr
from hierisk import sequences
from hierisk.io.scores import ScoreOptions, open_scores

def scores(path):
    with open_scores(path, None, options=ScoreOptions()):
        pass

def even(rows, positions):
    return np.full((rows, positions, 2), 0.5)

for name, (limit, value, call) in json.loads(sys.argv[1]).items():
    if value:
        os.environ[f"HIERISK_MAX_{limit}"] = str(value)
    try:
        eval(call)
    except hr.HieriskError as error:
        print(json.dumps([name, str(error)]))
    os.environ.pop(f"HIERISK_MAX_{limit}", None)
"""


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("only Linux enforces the cap on memory")
    folder = tmp_path_factory.mktemp("limits")
    (folder / "chain").write_text("".join(f"n{at},n{at + 1}\n" for at in range(5000)))
    (folder / "deep").write_text('{"name": "a", "children": [' * 10**5 + "]}" * 10**5)
    (folder / "wide").write_text("1 2000000000:1\n")
    # Each unpacks to 8 GiB.
    for name, unit in (("line.gz", b"aaaa"), ("rows.gz", b"a,b\n")):
        (folder / name).write_bytes(gzip.compress(unit * MEBIBYTE) * 2048)
    threads = {"POLARS_MAX_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with Path("/dev/zero").open("rb") as endless:
        result = subprocess.run(
            [sys.executable, "-c", PROGRAM, json.dumps(CASES)],
            cwd=folder,
            env=os.environ | threads,
            stdin=endless,
            capture_output=True,
            text=True,
        )
    assert result.returncode == 0, result.stderr
    return dict(map(json.loads, result.stdout.splitlines()))


@pytest.mark.parametrize("case", CASES)
def test_refused_under_a_memory_cap(refusals, case):
    assert f"HIERISK_MAX_{CASES[case][0]}" in refusals[case]


def test_every_limit_on_size_has_a_case():
    covered = {f"HIERISK_MAX_{limit}" for limit, _, _ in CASES.values()}
    assert covered == set(LIMITS) - {limits.MILP_SECONDS.variable}


def test_the_docs_state_every_limit():
    page = (Path(__file__).parents[1] / "docs" / "limits.md").read_text(encoding="utf-8")
    stated = dict(re.findall(r"^\| `(\w+)` \| ([\d,]+) \|", page, re.MULTILINE))
    assert stated == {name: f"{limit.default:,}" for name, limit in LIMITS.items()}


@pytest.mark.parametrize("text", ["0", "-1", "many", ""])
def test_a_wrong_value_names_its_variable(monkeypatch, text):
    monkeypatch.setenv("HIERISK_MAX_NODES", text)
    with pytest.raises(HieriskError, match="HIERISK_MAX_NODES must be"):
        limits.NODES.check(1, "x")
