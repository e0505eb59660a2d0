PYTHON ?= python3
BIN := .venv/bin

.PHONY: up test soak bench lint

up: .venv/.runtime
	@$(BIN)/espresso up

test: lint
	$(BIN)/pytest -n 2

soak: .venv/.dev
	$(BIN)/pytest -m long

bench: .venv/.runtime
	$(BIN)/python -m benchmarks $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@ .venv/.runtime
