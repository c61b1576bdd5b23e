import subprocess
import sys

import pytest

import hierisk as hr


def test_importing_loads_no_heavy_library():
    code = "import sys, hierisk; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "hierisk" in loaded
    assert not loaded & {"numba", "polars", "scipy", "sklearn"}


@pytest.mark.parametrize("name", hr.__all__)
def test_every_public_name_loads(name):
    assert getattr(hr, name).__doc__


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="decoed"):
        _ = hr.decoed


def test_errors_are_value_errors():
    assert issubclass(hr.HieriskError, ValueError)
