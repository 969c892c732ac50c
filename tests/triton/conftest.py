"""`make test` collects these tests without Triton, so only fixtures import it. Where it is missing, they fail."""

from importlib import import_module

import pytest


@pytest.fixture
def classics():
    return import_module("triton_classics")


@pytest.fixture
def samples():
    return import_module("triton_samples")
