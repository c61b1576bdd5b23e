"""Every public name of `hierisk.sequences` has an example, and it runs."""

import doctest
from operator import attrgetter

import pytest

from hierisk import sequences


@pytest.mark.parametrize("name", [*sequences.__all__, "Chain.marginals"])
def test_the_example_runs(name):
    runner = doctest.DocTestRunner()
    for example in doctest.DocTestFinder().find(attrgetter(name)(sequences), name, globs={}):
        runner.run(example)
    assert runner.tries
    assert not runner.failures
