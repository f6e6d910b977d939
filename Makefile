PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PEERS ?= build/peers
CONDA ?= micromamba
# The tests of samples.csv look there for R.
export PEERS

# The tests' own matrices are small, and idle BLAS threads would only get in the way.
test verify: export OPENBLAS_NUM_THREADS := 1

.PHONY: demo test lint verify bench peers samples clean

demo: $(VENV)/installed
	$(BIN)/geneval run configs/reml.yaml

test: $(VENV)/installed
	$(BIN)/pytest -n auto --maxprocesses 4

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
		scikit-sparse=0.4 "libblas=*=*openblas" r-mcmcglmm r-gaston r-bglr r-qtl

samples: $(VENV)/installed
	$(BIN)/geneval simulate --output sample_data --force
	for scenario in beef dairy pigs trees; do \
		$(BIN)/geneval simulate --scenario $$scenario --animals 2000 --output sample_data/$$scenario --force; \
	done
	$(BIN)/geneval simulate --animals 1500 --markers 1200 --genotyped 400 --chromosomes 6 --qtl 60 \
		--output sample_data/genomic --force
	$(BIN)/geneval simulate --scenario major-gene --animals 2000 --output sample_data/major-gene --force
	$(BIN)/geneval simulate --scenario growth --animals 600 --output sample_data/growth --force
	for cross in backcross f2; do \
		$(BIN)/geneval simulate --scenario $$cross --output sample_data/$$cross --force; \
	done

clean:
	rm -rf $(VENV) build dist results

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --only-binary :all: --editable ".[dev]"
	$(BIN)/python -m compileall -q genevalcli
	touch $@
