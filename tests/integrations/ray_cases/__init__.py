"""Tests that start Ray. test_ray.py runs them through tests.helpers.offnet."""

from tests.helpers.offnet import is_isolated

assert is_isolated(), "run these through `python -m tests.helpers.offnet`"
