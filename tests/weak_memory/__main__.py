"""The long form: every scenario under Relacy, and then each of its mutations."""

import argparse
import sys

from tests.weak_memory import programs
from tests.weak_memory.mutations import MUTATIONS


def run_scenario(scenario, schedules):
    verdict, history = programs.explore(scenario, schedules)
    passed = verdict.startswith("passed")
    if not passed:
        print(history)
    print(f"{scenario}: {verdict}", flush=True)
    return passed


def run_mutation(name, schedules):
    scenario, symptom, edits = MUTATIONS[name]
    verdict, _ = programs.explore(scenario, schedules, edits, symptom)
    as_expected = verdict.endswith(symptom) if symptom else verdict.startswith("passed")
    print(f"    weakening {name}: {verdict}{'' if as_expected else ' (UNEXPECTED)'}", flush=True)
    return as_expected


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=programs.SCENARIOS)
    parser.add_argument("--schedules", type=int, default=1_000_000, help="for each scenario")
    arguments = parser.parse_args()
    if unknown := set(arguments.scenarios) - set(programs.SCENARIOS):
        parser.error(f"no scenario is called {unknown.pop()}; choose from {programs.SCENARIOS}")
    if arguments.schedules < 1:
        parser.error("--schedules must be at least 1")
    if not programs.is_installed():
        sys.exit(programs.MISSING)

    results = []
    for scenario in arguments.scenarios:
        results.append(run_scenario(scenario, arguments.schedules))
        for name, mutation in MUTATIONS.items():
            if mutation.scenario == scenario:
                results.append(run_mutation(name, programs.MUTATION_SCHEDULES))
    print(f"{sum(results)} of {len(results)} runs went as expected")
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
