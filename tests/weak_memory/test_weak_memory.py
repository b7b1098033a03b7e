"""The quick form: the core under Relacy's model of C11, and with each barrier weakened."""

import os
import re

import pytest

from tests.weak_memory import programs
from tests.weak_memory.mutations import MUTATIONS, NOT_BARRIERS

SCHEDULES = 20_000


@pytest.fixture(scope="module")
def relacy():
    if not programs.is_installed():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(programs.MISSING)


@pytest.mark.slow
@pytest.mark.parametrize("scenario", programs.SCENARIOS)
def test_a_scenario_passes(relacy, scenario):
    verdict, history = programs.explore(scenario, SCHEDULES)
    assert verdict == f"passed {SCHEDULES} schedules", history


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in MUTATIONS if MUTATIONS[name].symptom])
def test_a_weakened_barrier_shows_its_symptom(relacy, name):
    scenario, symptom, edits = MUTATIONS[name]
    verdict, _ = programs.explore(scenario, programs.MUTATION_SCHEDULES, edits, symptom)
    assert verdict.endswith(symptom)


def test_every_mutation_applies_to_the_source():
    for mutation in MUTATIONS.values():
        programs.weakened_core(mutation.edits)


def test_every_numbered_step_has_a_mutation_or_is_no_barrier():
    paths = [*programs.CORE.glob("table/*.[ch]"), *programs.CORE.glob("channel/*.[ch]")]
    sources = "".join(path.read_text() for path in paths)
    labels = set(re.findall(r"\b[A-Z][1-9]\b", sources))
    assert labels - {name[:2] for name in MUTATIONS} == NOT_BARRIERS
