"""Fixtures shared by every test."""

import os
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parent.parent

# Most tests' inputs are small enough to run as Python, but it is the compiled code that they test.
os.environ.setdefault("HIERISK_COMPILE", "always")


def pytest_addoption(parser):
    parser.addoption(
        "--compare-kernels",
        action="store_true",
        help="also run small calls of kernels as Python, and fail unless all bits agree",
    )


@pytest.fixture(autouse=True)
def _compared_kernels(request):
    if not request.config.getoption("--compare-kernels"):
        yield
        return
    from tests.both_ways import comparing

    with comparing(calls=3, seconds=0.03) as found:
        yield
    assert not found.differing


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets, which are not part of the repository."""
    folder = Path(os.environ.get("HIERISK_DATA", REPOSITORY.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("needs the public data sets: set HIERISK_DATA to their folder")
    return folder
