# Every target first builds the package in its own virtual environment.
PYTHON ?= python3
DATA ?= ../shared/data
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet
NATIVE := setup.py pyproject.toml $(wildcard $(addprefix src/dyadcore/*.,pyx pxd h))
KERNEL_TESTS := tests/kernels
# The lines of one extra in pyproject.toml; installing them alone avoids a rebuild.
EXTRA = $(BIN)/python -c "import tomllib; \
	print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['optional-dependencies']['$*'], \
	sep='\n')"

.PHONY: demo test test-slow test-checked test-sanitized gpu fuzz lint docs pictures wheel bench experiments records defaults clean

demo: $(VENV)/built
	$(BIN)/dyad demo

# The workers fill the cores, so idle threads must not spin.
test test-slow: export OPENBLAS_THREAD_TIMEOUT = 4
test test-slow: export OMP_WAIT_POLICY = passive
test: MARKS = not slow
test-slow: MARKS = slow
test test-slow: $(VENV)/built $(VENV)/test.txt
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile -m "$(MARKS)" $(ARGS)

test-checked: build/checked/site $(VENV)/test.txt
	PYTHONPATH=$(abspath $<) $(BIN)/python -m pytest $(KERNEL_TESTS) $(ARGS)

# For Linux and GCC. Python itself is not instrumented, so the runtime must be loaded first.
test-sanitized: build/sanitized/site $(VENV)/test.txt
	for simd in baseline avx2 avx512; do \
		LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 PYTHONMALLOC=malloc \
		DYAD_SIMD=$$simd PYTHONPATH=$(abspath $<) \
		$(BIN)/python -m pytest --capture sys $(KERNEL_TESTS) $(ARGS) || exit 1; \
	done

# Checks the CUDA code against the compiled kernels, and times it beside plain PyTorch.
gpu: export TRITON_INTERPRET = 0
gpu: $(VENV)/built $(VENV)/test.txt $(VENV)/bench.txt
	$(BIN)/python -c "import sys, torch; torch.cuda.is_available() or sys.exit('PyTorch finds no GPU')"
	$(BIN)/python -m pytest tests/deep tests/device
	$(BIN)/python -m pytest bench/test_torch.py bench/test_device.py --benchmark-quiet $(ARGS)

fuzz: $(VENV)/built $(VENV)/test.txt
	$(BIN)/python tests/fuzzing.py $(ARGS)

lint: export PATH := $(abspath $(BIN)):$(PATH)
lint: $(VENV)/built $(VENV)/lint.txt
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint $(wildcard src/dyadcore/*.pyx src/dyadcore/*.pxd)
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

docs: $(VENV)/built $(VENV)/docs.txt
	$(BIN)/python -m sphinx --fail-on-warning --doctree-dir build/docs/doctrees $(ARGS) \
		docs build/docs/html

# Draws the tutorials' pictures by running their code.
pictures: $(VENV)/built
	$(BIN)/python tests/tutorials.py

# Builds the sdist and a wheel from it, and runs the demo of that wheel away from the checkout.
wheel: | $(BIN)/python
	$(INSTALL) build
	rm -rf dist
	$(BIN)/python -m build . > $(VENV)/wheel.log 2>&1 || { tail -n 40 $(VENV)/wheel.log; exit 1; }
	away=$$(mktemp -d) && trap 'rm -rf "$$away"' EXIT && $(PYTHON) -m venv "$$away/venv" && \
		"$$away/venv/bin/pip" install --quiet dist/*.whl && cd "$$away" && venv/bin/dyad demo

bench: $(VENV)/built $(VENV)/bench.txt
	$(BIN)/python -m pytest bench --benchmark-quiet $(ARGS)

experiments: $(VENV)/built
	$(BIN)/python bench/experiments.py $(DATA) $(ARGS)

records: $(VENV)/built $(VENV)/bench.txt
	$(BIN)/python bench/records.py $(DATA) $(ARGS)

defaults: $(VENV)/built
	$(BIN)/python bench/defaults.py $(DATA) $(ARGS)

clean:
	rm -rf $(VENV) build dist docs/reference src/*.egg-info src/dyadcore/*.so src/dyadcore/_avx*/*.so

$(BIN)/python:
	@$(PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 11) and \
		'dyadrank needs Python 3.11 or newer: run make PYTHON=/path/to/python')"
	$(PYTHON) -m venv $(VENV)

$(VENV)/built: $(NATIVE) | $(BIN)/python
	@echo "Installing the dependencies and compiling the kernels; this takes a few minutes."
	$(INSTALL) --editable .
	@touch $@

$(VENV)/%.txt: pyproject.toml | $(VENV)/built
	@$(EXTRA) > $@.new
	$(INSTALL) --requirement $@.new
	@mv $@.new $@

build/%/site: $(NATIVE) $(shell find src -name '*.py') | $(VENV)/built
	rm -rf $@
	DYAD_BUILD=$* $(INSTALL) --no-deps --target $@ .
