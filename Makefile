# Every target sets up .venv by itself, from nothing but Python 3.11 or later.

PYTHON ?= $(shell for python in python3 python3.13 python3.12 python3.11 python3.14 python; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)
VENV ?= .venv
BIN := $(VENV)/bin

# The kernels that each test of a fuzzer tries under `make fuzz`, and the seed that they come from.
KERNELS ?= 5000
SEED ?= 0

# The first of these gets the oldest dependencies that pyproject.toml allows, and the others the newest.
PYTHONS ?= $(PYTHON) $(PYTHON)

.PHONY: help demo test test-slow test-windows test-arm lint bench fuzz installs

help:
	@echo "make demo [VOLUME=file]          diffuse a .npy, .npz or .vdb volume in three layouts with one kernel"
	@echo "make test                        run the tests, apart from the slow ones"
	@echo "make test-slow                   run the examples, the fuzzers, the Dask cluster and the GPU emulator's kernels"
	@echo "make test-windows, test-arm      run the example and some quick tests under Wine, or under QEMU"
	@echo "make lint                        check style, types and the order of imports"
	@echo "make bench [ARGS='band --help']  time Plait beside its peers"
	@echo "make fuzz [KERNELS=n] [SEED=n]   check many random kernels against CPython and the interpreter"
	@echo "make installs [PYTHONS='a b']    install the last commit on each Python, and run the example"

demo: $(VENV)/.with-vdb
	$(BIN)/python examples/smooth.py $(if $(VOLUME),"$(VOLUME)")

test: $(VENV)/.with-dev
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 -m "not slow"

test-slow: $(VENV)/.with-dev
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 -m slow

test-windows test-arm: test-%: $(VENV)/.with-dev
	$(BIN)/python tools/foreign.py $* $(ARGS)

lint: $(VENV)/.with-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.with-bench
	$(BIN)/python -m benchmarks $(ARGS)

fuzz: $(VENV)/.with-dev
	FUZZ_KERNELS=$(KERNELS) FUZZ_SEED=$(SEED) $(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 \
		tests/fuzz/python tests/fuzz/test_kernels.py tests/fuzz/test_races.py tests/fuzz/test_nests.py \
		tests/fuzz/test_gradients.py

installs:
	$(PYTHON) tools/installs.py $(PYTHONS)

# A stamp for each extra of pyproject.toml that has been installed.
$(VENV)/.with-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	@touch $@

$(BIN)/pip:
	$(if $(PYTHON),,$(error Plait needs Python 3.11 or later. Install it, or name it: make PYTHON=/path/to/python))
	$(PYTHON) -m venv $(VENV)
