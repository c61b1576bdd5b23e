"""Fixtures shared by every test."""

import os
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parent.parent


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets, which are not part of the repository."""
    folder = Path(os.environ.get("HIERISK_DATA", REPOSITORY.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("needs the public data sets: set HIERISK_DATA to their folder")
    return folder
