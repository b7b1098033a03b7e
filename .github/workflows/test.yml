# Tests and wheels on four systems. This file has been checked with actionlint, but has never run.
name: test

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
        python: ["3.10", "3.14"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - if: runner.os == 'Linux'
        run: sudo apt-get update -qq && sudo apt-get install -y -qq g++ relacy-dev
      # With CI set, a missing optional package would fail its tests, and these jobs install few.
      - if: runner.os == 'Linux'
        run: env -u CI make test test-slow
      # The other tests watch their processes through /proc.
      - if: runner.os == 'macOS'
        run: env -u CI make test ARGS="$PORTABLE"
        env:
          PORTABLE: >-
            tests/replay tests/shm/test_systems.py tests/formats/test_formats.py
            tests/table/test_table.py tests/table/test_sampling.py tests/table/test_priorities.py
            tests/table/test_concurrency.py tests/table/test_heap.py tests/table/test_groups.py
      - run: make demo

  windows:
    strategy:
      fail-fast: false
      matrix:
        python: ["3.10", "3.14"]
    runs-on: windows-2022
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install --editable ".[test]"
      - run: Remove-Item Env:CI; python -m pytest -n auto -m "not slow"
      - run: python -m tests.faults.demo_with_kills

  wheels:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2022]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install "cibuildwheel>=3.1"
      - run: python -m cibuildwheel --output-dir wheelhouse
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.os }}
          path: wheelhouse/*.whl
