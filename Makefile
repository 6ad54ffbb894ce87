# Each target sets up what it needs: the virtual environment, the dependencies and the servers.
PYTHON ?= python3
VENV ?= .venv
JOBS ?= 3

BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python
PYTEST := $(BIN)/python -m pytest --numprocesses $(JOBS) --dist worksteal
# Last, so that a server of the system's wins over one that scripts/require fetched.
export PATH := $(PATH):$(CURDIR)/.tools/bin

.PHONY: help demo test test-all lint tox need-redis need-valkey need-rabbitmq need-chromium

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-12s %s\n", $$1, $$2 }' Makefile

demo: $(VENV)/.package need-redis ## Watch two beats and a worker get through a kill, a duplicate and a pause
	@$(BIN)/python examples/quickstart/demo.py

test: $(VENV)/.development need-redis need-chromium ## Run the tests, but for the slow ones; ARGS go to pytest
	$(PYTEST) -m "not slow" $(ARGS)

test-all: $(VENV)/.development need-redis need-chromium need-rabbitmq need-valkey ## Run every test
	$(PYTEST) $(ARGS)

lint: $(VENV)/.development ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

tox: $(VENV)/.tox need-redis ## Test other versions of Python and Celery, as in ARGS="-e lowest"
	$(BIN)/tox run $(ARGS)

need-redis need-valkey need-rabbitmq need-chromium: need-%:
	@sh scripts/require $*

$(BIN)/uv:
	@sh scripts/create-venv "$(PYTHON)" "$(VENV)"

$(VENV)/.package: pyproject.toml | $(BIN)/uv
	@echo "Installing celery-txsched into $(VENV)"
	@$(INSTALL) --editable .
	@touch $@

$(VENV)/.development: pyproject.toml | $(BIN)/uv
	@echo "Installing celery-txsched, its extras and the development tools into $(VENV)"
	@$(INSTALL) --editable . --requirements pyproject.toml --all-extras --group test --group lint
	@touch $@

$(VENV)/.tox: pyproject.toml | $(BIN)/uv
	@$(INSTALL) --group tox
	@touch $@
