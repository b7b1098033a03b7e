import gc

import pytest


@pytest.fixture(autouse=True)
def models_are_collected():
    """A model has no `close`, so its workers and its buffer go when nothing refers to it."""
    yield
    gc.collect()
