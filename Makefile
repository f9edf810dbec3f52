PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
KERNEL := $(wildcard parties/crypto/native/*.h parties/crypto/native/*/*.[ch] parties/data/read/*.c)

# The tests start hundreds of processes, each of which would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint

demo: $(VENV)/.installed
	$(BIN)/vfl demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest -q -n 2 -m "not slow"

test-slow: $(VENV)/.installed-dev
	$(BIN)/pytest -q -n 2 -m slow

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: setup.cfg setup.py constraints.txt $(KERNEL) | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

$(VENV)/.installed-dev: setup.cfg setup.py constraints.txt $(KERNEL) | $(BIN)/python
	$(BIN)/pip install -q --no-compile -c constraints.txt -e ".[plot,privacy,dask,postgres,dev]"
	touch $@ $(VENV)/.installed
