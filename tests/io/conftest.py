import pytest


@pytest.fixture
def notes():
    return []
