# Every target first builds the package in its own virtual environment.
PYTHON ?= python3
DATA ?= ../shared/data
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet
NATIVE := setup.py pyproject.toml $(wildcard $(addprefix src/dyadcore/*.,pyx pxd h))
# The lines of one extra in pyproject.toml; installing them alone avoids a rebuild.
EXTRA = $(BIN)/python -c "import tomllib; \
	print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['optional-dependencies']['$*'], \
	sep='\n')"

.PHONY: demo test lint bench experiments clean

demo: $(VENV)/built
	$(BIN)/dyad demo

test: $(VENV)/built $(VENV)/test.txt
	$(BIN)/python -m pytest $(ARGS)

lint: export PATH := $(abspath $(BIN)):$(PATH)
lint: $(VENV)/built $(VENV)/lint.txt
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint $(wildcard src/dyadcore/*.pyx src/dyadcore/*.pxd)
	$(BIN)/mypy

bench: $(VENV)/built $(VENV)/bench.txt
	$(BIN)/python -m pytest bench --benchmark-quiet $(ARGS)

experiments: $(VENV)/built
	$(BIN)/python bench/experiments.py $(DATA) $(ARGS)

clean:
	rm -rf $(VENV) build src/*.egg-info src/dyadcore/*.so src/dyadcore/_avx*/*.so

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
