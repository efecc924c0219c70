PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
LOWEST ?= build/lowest
QUICK := tests/golden tests/methods $(addprefix tests/core/test_,buffer.py metrics.py stream.py) $(addprefix tests/reports/test_,cells.py gains.py)
EXTRAS := parquet,tensorboard,timm,tune,wandb

.PHONY: demo test test-quick test-slurm test-lowest check lint docs oracle install

demo: $(INSTALLED)
	$(BIN)/bench run --table demo --results build/demo/results
	$(BIN)/bench report --results build/demo/results --out build/demo/report

test: $(INSTALLED)
	$(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist worksteal -m 'not slurm'

test-quick: $(INSTALLED)
	$(BIN)/pytest -q --numprocesses 2 --dist worksteal $(QUICK)

test-slurm: $(INSTALLED)
	$(BIN)/pytest -q -m slurm

# The lowest version of each direct dependency that pyproject.toml allows. The tools for testing have no bounds.
test-lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install uv
	$(LOWEST)/bin/uv pip install --python $(LOWEST) --resolution lowest-direct --editable '.[$(EXTRAS)]'
	$(LOWEST)/bin/uv pip install --python $(LOWEST) hypothesis pytest pytest-xdist pyyaml
	$(LOWEST)/bin/pytest -q --numprocesses auto tests/core tests/golden tests/methods tests/data tests/extending
	$(LOWEST)/bin/bench run --table 1 --smoke --dataset micro --seeds 2 --results $(LOWEST)/results
	$(LOWEST)/bin/bench report --results $(LOWEST)/results --out $(LOWEST)/report

check: $(INSTALLED)
	$(BIN)/bench check all

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/mkdocs build --strict

docs: $(INSTALLED)
	$(BIN)/python docs/generate.py
	$(BIN)/mkdocs build --strict

oracle: $(INSTALLED)
	$(BIN)/pip install --constraint constraints.txt --editable '.[oracle]'
	$(BIN)/python -c 'import avalanche.training'
	$(BIN)/pytest -q tests/methods/test_against_avalanche.py

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "oclbench needs Python 3.11 or newer: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --no-compile --constraint constraints.txt --editable '.[dev,docs,$(EXTRAS)]'
	touch $@
