PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PEERS ?= build/peers
CONDA ?= micromamba

.PHONY: demo test lint verify bench peers samples clean

demo: $(VENV)/installed
	$(BIN)/geneval run configs/reml.yaml

test: $(VENV)/installed
	$(BIN)/pytest

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Statistical and large-scale checks, too slow for every change.
verify: $(VENV)/installed
	$(BIN)/pytest -m slow -s

bench: $(VENV)/installed
	$(BIN)/python benchmarks/run.py --peers $(PEERS) $(ARGS)

# The baselines' own environment. Some of it is GPL, so it stays apart from geneval's.
peers:
	$(CONDA) create -y -p $(abspath $(PEERS)) -c conda-forge python=3.11 pandas scipy \
		scikit-sparse=0.4 "libblas=*=*openblas" r-mcmcglmm

samples: $(VENV)/installed
	$(BIN)/geneval simulate --output sample_data --force

clean:
	rm -rf $(VENV) build dist results

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --only-binary :all: --editable ".[dev]"
	touch $@
