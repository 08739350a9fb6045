PYTHON ?= python3
BIN := .venv/bin
UV := $(or $(shell command -v uv),.uv/bin/uv)
INSTALL := $(UV) pip install --quiet --python $(BIN)/python --constraint constraints.txt --editable
export PATH := $(CURDIR)/$(BIN):$(PATH)
# uv installs no bytecode, so with this variable every job would compile torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run install test lint record-source hooks bench gpu-check

run: .venv/installed
	$(BIN)/snakemake --cores all

install: .venv/installed

test: .venv/installed-dev
	$(BIN)/pytest -n 2 -m "not slow and not long"

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/snakefmt --check Snakefile workflow
	$(BIN)/mypy

record-source: .venv/installed
	$(BIN)/python -m qladder.workflow.record_source

hooks: .venv/installed-dev
	$(BIN)/pre-commit install

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks.bench

gpu-check: .venv/installed-dev .venv/installed-bench
	$(BIN)/pytest -n 8 tests/agents/test_gpu.py tests/agents/backends/test_device_server.py
	$(BIN)/python -m benchmarks.gpu

# Outside this directory, pyenv does not require the version in .python-version.
.uv/bin/uv:
	cd / && $(PYTHON) -m venv "$(CURDIR)/.uv"
	.uv/bin/pip install --quiet uv

# uv finds or downloads the Python that .python-version names.
.venv/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --quiet --clear --seed .venv

.venv/installed: .venv/pyvenv.cfg pyproject.toml constraints.txt
	$(INSTALL) .
	touch $@

.venv/installed-%: .venv/installed
	$(INSTALL) ".[$*]"
	touch $@
