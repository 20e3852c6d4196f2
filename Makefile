PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

# Where the benchmark keeps its peers and its large stores, about 20 GB.
BENCH ?= .bench

.PHONY: demo test test-fast test-frameworks lint semantic bench check-install release-data

demo: .venv/.core
	$(BIN)/verdict demo $(if $(SERVE),,--no-serve)
	$(if $(SERVE),,@echo; echo "To explore it in the dashboard: make demo SERVE=1")

test: .venv/.dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal

# The domain and the use cases, on SQLite.
test-fast: .venv/.dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal tests/domain tests/app -k 'not postgres'

# LiteLLM, boto3 and the like pin their own dependencies, so they get an environment apart.
test-frameworks: .venv-frameworks/.installed
	.venv-frameworks/bin/pytest --confcutdir tests/frameworks tests/frameworks

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports

# Installs the package as a user would. CASES= also tries a git URL and every extra.
CASES ?= wheel-bare
check-install: .venv/.dev
	$(BIN)/pytest tests/release/install_check.py -k '$(CASES)'

# Records what this version promises to later ones: docs/compatibility.md.
release-data: .venv/.dev
	$(BIN)/python -m tests.release

# PyTorch goes first, so that a CPU build can be chosen by pip's own settings.
semantic: .venv/.dev
	$(INSTALL) torch
	$(INSTALL) --editable '.[semantic]'

bench: .venv/.dev $(BENCH)/phoenix/.installed $(BENCH)/tracers/.installed
	$(BIN)/python -m benchmarks.speed --folder $(BENCH) $(ARGS)

$(BENCH)/%/.installed: benchmarks/speed/%.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	@touch $@

.venv-frameworks/.installed: tests/frameworks/requirements.txt pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $< --editable .
	@touch $@

.venv/.core: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	@touch $@

.venv/.dev: .venv/.core
	$(INSTALL) --editable '.[dev]'
	@touch $@
