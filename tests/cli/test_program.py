"""What only a real process can show."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import hierisk

EXAMPLE = Path(__file__).parents[2] / "examples" / "products.scores.csv"
PROGRAM = [sys.executable, "-m", "hierisk"]


def test_version(run):
    assert run("--version").out == f"hierisk {hierisk.__version__}\n"


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "hierisk", "decode", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"numba", "numpy", "polars", "scipy", "sklearn"}


def test_a_closed_pipe_is_quiet():
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "wb") as pipe:
        result = subprocess.run([*PROGRAM, "decode", EXAMPLE], stdout=pipe, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (1, b"")


def test_being_killed_leaves_no_file(tmp_path):
    script = (
        "import signal, hierisk, hierisk.cli;"
        "hierisk.Decoder.decode = lambda *_, **__: signal.raise_signal(signal.SIGTERM);"
        "hierisk.cli.main()"
    )
    command = [sys.executable, "-c", script, "decode", EXAMPLE, "-o", tmp_path / "out.csv"]
    result = subprocess.run(command, capture_output=True)
    assert (result.returncode, result.stderr) == (128 + signal.SIGTERM, b"")
    assert not list(tmp_path.iterdir())
