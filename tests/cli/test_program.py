"""What only a real process can show."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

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


STOPPED_RUN = """
import ctypes, signal, time, numba, numpy, hierisk, hierisk.cli
import llvmlite.binding
from numba.core import serialize
signal.signal(signal.SIGINT, signal.default_int_handler)  # the test runner may ignore these
signal.signal(signal.SIGHUP, signal.SIG_DFL)

def stopping(function):
    def stopped(*arguments):
        signal.raise_signal(signal.{name})
        return function(*arguments)
    return stopped

def in_python():
    stopping(time.sleep)(60)

def as_a_kernel_returns():
    kernel = numba.njit(lambda: (numpy.zeros(1), numpy.ones(1)))
    kernel.compile(())
    serialize._numba_unpickle = stopping(serialize._numba_unpickle)
    kernel()

def while_compiling():
    # LLVM calls this from C, which drops any exception.
    engine = llvmlite.binding.ExecutionEngine
    engine._find_module_ptr = stopping(engine._find_module_ptr)
    numba.njit(lambda: 1)()
    time.sleep(60)

def in_a_callback():
    ctypes.CFUNCTYPE(None)(stopping(lambda: None))()
    time.sleep(60)

def twice():
    try:
        in_python()
    finally:
        stopping(time.sleep)(0.1)
        print("cleaned up")

hierisk.Decoder.decode = lambda *_, **__: {place}()
hierisk.cli.main()
"""


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("SIGTERM", "in_python"),
        ("SIGINT", "as_a_kernel_returns"),
        ("SIGHUP", "as_a_kernel_returns"),
        ("SIGTERM", "while_compiling"),
        ("SIGINT", "in_a_callback"),
        ("SIGTERM", "twice"),
    ],
)
def test_a_signal_ends_the_run_wherever_it_lands(tmp_path, name, place):
    script = STOPPED_RUN.format(name=name, place=place)
    command = [sys.executable, "-c", script, "decode", EXAMPLE, "-o", tmp_path / "out.csv"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=50)
    assert (result.returncode, result.stderr) == (128 + getattr(signal, name), "")
    assert result.stdout == ("cleaned up\n" if place == "twice" else "")
    assert not list(tmp_path.iterdir())
