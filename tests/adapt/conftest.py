import pytest

from flb_edge.adapt.evaluator import Evaluator


@pytest.fixture(scope="package")
def evaluator():
    return Evaluator()
