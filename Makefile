# Each target makes its own virtual environment, with the mpich wheel as its MPI.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test bench lint clean

demo: export HEIGHTS := $(value FILE)
demo: $(VENV)/.has-plot
	$(BIN)/mpishard run -n 4 examples/terrain.py $(if $(FILE),-- "$$HEIGHTS")

test: $(VENV)/.has-test
	$(BIN)/python -m pytest

bench: $(VENV)/.has-plot
	$(BIN)/python benchmarks/run.py
	$(BIN)/python benchmarks/planning.py

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf $(VENV) build

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable ".[mpich,$*]"
	touch $@
