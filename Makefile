# Each target creates .venv and installs what it needs there.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: help demo test test-all lint bench

help:
	@echo "make demo      classify bundled photographs, or SOURCE=video.mp4 or SOURCE=/dev/video0"
	@echo "make test      lint, check types and imports, and run the tests"
	@echo "make test-all  the same, with the slow tests"
	@echo "make bench     time the engine beside its peers; ARGS=--help lists the options"

# SOURCE reaches the command through the environment, so that spaces and quotes in it are safe.
demo: $(VENV)/.installed-demo
	@$(BIN)/python -m examples.demo $${SOURCE:+"$$SOURCE"}

test: lint
	$(BIN)/pytest -n 2 -m "not slow"

test-all: lint $(VENV)/.installed-ray
	$(BIN)/pytest -n 2

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed-bench
	@$(BIN)/python -m benchmarks $(ARGS)

$(VENV)/.installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: name one with PYTHON=")'
	$(PYTHON) -m venv $(VENV)
