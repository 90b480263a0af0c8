# TensorFlow has no build for a later Python yet.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PEER := .venv-peer/bin
LOWEST ?= .venv-lowest
DATA ?= ../shared/data
# A file stays in one process, so that its models are traced once.
PYTEST := -m pytest -q --numprocesses 2 --dist loadfile $(PYTEST_OPTIONS)

.PHONY: demo test test-lowest lint docs bench

demo: .venv/installed
	rm -rf runs/demo
	$(BIN)/python train.py --dataset demo --out runs/demo
	$(BIN)/python evaluate.py runs/demo

test: .venv/installed-dev
	$(BIN)/python $(PYTEST)

test-lowest: $(LOWEST)/installed
	$(LOWEST)/bin/python $(PYTEST)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# A warning, such as that of a dead link, is an error.
docs: .venv/installed-dev
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . build/docs
	ln -sf README.html build/docs/index.html
	@echo "The manual is build/docs/index.html"

bench: .venv/installed .venv-peer/installed
	$(BIN)/python benchmarks/peer.py --peer-python $(PEER)/python --rooms $(DATA)/s3dis-sample

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[dev,pcd,e57,dask]'
	touch $@ .venv/installed

# The oldest version that pyproject.toml allows of each direct dependency, and the newest of all others.
$(LOWEST)/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/python -m pip install -q uv
	$(LOWEST)/bin/uv pip install -q --python $(LOWEST)/bin/python --resolution lowest-direct -e '.[test,pcd,e57,dask]'
	touch $@

.venv-peer/installed:
	$(PYTHON) -m venv .venv-peer
	$(PEER)/python -m pip install -q torch==2.13.0 'open3d-cpu[ml]' tensorboard scipy fpsample
	touch $@
