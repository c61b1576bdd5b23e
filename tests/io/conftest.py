import pytest

from hierisk import read_hierarchy
from hierisk.errors import collecting


@pytest.fixture
def notes():
    with collecting((told := []).append):
        yield told


@pytest.fixture
def saved(tmp_path):
    """Writes text or bytes to a file, and gives its path."""

    def save(content, name="file"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def read_text(tmp_path, notes):
    """Reads a hierarchy from text or bytes."""

    def read(content, **options):
        path = tmp_path / "taxonomy"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_hierarchy(path, note=notes.append, **options)

    return read
