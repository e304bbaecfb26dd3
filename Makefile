PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

MINUTES ?= 5

.PHONY: demo test fuzz lint bench

demo: $(VENV)/.installed-core
	$(BIN)/niello demo

test: $(VENV)/.installed-test
	$(BIN)/pytest -q -n auto --dist worksteal

fuzz: $(VENV)/.installed-test
	PYTHONPATH=tests $(BIN)/python -m differential --minutes $(MINUTES) $(OPTIONS)

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed-bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed-core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[$*]'
	touch $@
