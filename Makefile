PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

MINUTES ?= 5

.PHONY: demo check test fuzz lint bench arm optimum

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

# An aarch64 Python for qemu-user, with what a compiled model needs. It takes micromamba.
arm: .cache/arm/.installed

.cache/arm/.installed: $(VENV)/.installed-test
	rm -rf $(@D)
	micromamba create -qy -p $(CURDIR)/$(@D)/python --platform linux-aarch64 -c conda-forge python=3.11 sysroot_linux-aarch64 libstdcxx
	$(BIN)/python -m pip install -q --target $(@D)/site --python-version 3.11 --only-binary :all: \
		$(foreach glibc,17 27 28,--platform manylinux_2_$(glibc)_aarch64) numpy scipy 'ml_dtypes!=0.7.0' platformdirs \
		$$($(BIN)/python -m pip freeze | grep ^llvmlite==)
	touch $@

# Optimum needs an older `transformers` than the other tests, so it gets a folder of its own.
optimum: .cache/optimum/.installed

.cache/optimum/.installed: | $(BIN)/python
	$(BIN)/python -m pip install -q --no-deps --upgrade --target $(@D) \
		optimum==2.1.0 optimum-onnx==0.1.0 'transformers==4.57.*' 'tokenizers==0.22.*' 'huggingface_hub==0.36.*'
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed-core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[$*]'
	touch $@
