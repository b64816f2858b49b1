PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --disable-pip-version-check --constraint constraints.txt

# Modules are compiled when first imported, and every later process must find them so.
unexport PYTHONDONTWRITEBYTECODE
# An editable install copies the kernels.
SOURCES := pyproject.toml constraints.txt $(wildcard kernels/*)

.PHONY: demo test lint schema reference

# DEMO_FLAGS=--exit stops after the reports.
demo: .venv/installed
	$(BIN)/vkfarm demo $(DEMO_FLAGS)

# By default xdist would leave for last the files with the fewest tests, which are the longest.
test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(TEST_FLAGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

# Run this after adding a migration.
schema: .venv/installed-dev
	$(BIN)/python -m tests.store.write_schema

# Run this after changing a command, a setting or a manifest key.
reference: .venv/installed-dev
	$(BIN)/python -m tests.docs.write_reference

# pip is the last thing that venv makes, so an interrupted attempt is made again.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("vkfarm needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/installed: $(SOURCES) | $(BIN)/pip
	$(INSTALL) --editable .
	@touch $@

.venv/installed-dev: $(SOURCES) | $(BIN)/pip
	$(INSTALL) --editable '.[dev]'
	@touch .venv/installed $@
