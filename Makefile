PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

MINUTES ?= 5

.PHONY: demo check test fuzz lint bench

demo: $(VENV)/.installed-core
	$(BIN)/niello demo

# The compiler, the runtime and each front end's own rules, without the standards' suites and the published models.
CHECKED := tests/ir tests/engine tests/compiler/fusion tests/compiler/passes tests/compiler/backends/test_solvers.py \
	tests/compiler/test_regions_and_sorts.py tests/runtime/test_loops.py tests/runtime/devices/cpu tests/onnx_ \
	tests/graphblas_ tests/algorithms/test_algorithms.py tests/formats tests/stablehlo tests/torch_/test_operators.py \
	tests/webnn/test_timeline.py tests/mlir_/test_jit.py tests/shipping/test_saved_models.py tests/cli

check: lint $(VENV)/.installed-test
	$(BIN)/pytest -q -n auto --dist worksteal -k "not gpu" --ignore tests/onnx_/test_node_cases.py $(CHECKED)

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
