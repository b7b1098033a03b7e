# Each target sets up what it needs in $(VENV). Pass options as ARGS="...".
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CORE := pyproject.toml $(wildcard shmreplay/csrc/*/*.[ch])
WARNINGS := -std=gnu11 -O2 -Wall -Wextra -Wshadow -Wstrict-prototypes -Wvla -Werror
HEADERS = $(shell $(BIN)/python -c "import numpy, sysconfig; \
	print('-isystem', sysconfig.get_path('include'), '-isystem', numpy.get_include())")

.PHONY: demo test dev lint cross sanitize fuzz torture two-nodes soak bench compare matrix clean

demo: $(VENV)/.base
	$(BIN)/python demos/replay_buffer_demo.py $(ARGS)

test: $(VENV)/.test  # tests of other extras are skipped unless `make dev` has been run
	$(BIN)/python -m pytest $(ARGS)

dev: $(VENV)/.dev  # every extra, every peer and every checker

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(CC) $(WARNINGS) $(HEADERS) -shared -fPIC $(filter %.c,$(CORE)) -o /dev/null

cross:  # the protocol, compiled for a weakly ordered processor
	aarch64-linux-gnu-gcc $(WARNINGS) -shared -fPIC shmreplay/csrc/table/*.c shmreplay/csrc/replay/*.c -o /dev/null

sanitize: $(VENV)/.test
	$(BIN)/python -m tests.helpers.builds $(ARGS)

fuzz: $(VENV)/.test
	$(BIN)/python -m tests.faults.fuzz $(ARGS)

torture: dev
	$(BIN)/python -m tests.faults.torture --peers $(ARGS)

two-nodes: dev  # as root
	$(BIN)/python -m tests.helpers.offnet $(abspath $(BIN))/python -m tests.integrations.two_nodes

soak: $(VENV)/.test
	$(BIN)/python -m tests.faults.soak $(ARGS)

bench: dev
	$(BIN)/python -m benchmarks $(ARGS)

compare: $(VENV)/.base  # the main calls beside a commit, such as ARGS=HEAD~3
	$(BIN)/python -m benchmarks.against $(ARGS)

matrix: dev
	$(BIN)/python -m tests.project.installs $(ARGS)

clean:
	rm -rf $(VENV) build dist *.egg-info shmreplay/*.so

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: $(CORE) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.test: $(CORE) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[test]"
	touch $(VENV)/.base $@

$(VENV)/.dev: $(CORE) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $(VENV)/.base $(VENV)/.test $@
