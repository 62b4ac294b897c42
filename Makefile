PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOCK := constraints.txt
INSTALL := $(BIN)/python -m pip install --quiet
# More than a small machine has cores, since many tests wait for a server or a node.
WORKERS ?= 4
# With no bytecode kept, each process that a test starts would compile the project again.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n $(WORKERS) --dist loadfile

.PHONY: demo test test-quick test-provider soak lint docs hooks lock bench

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# The version in offerbook/__init__.py is copied into the installed metadata.
$(VENV)/.installed: pyproject.toml $(LOCK) offerbook/__init__.py | $(BIN)/python
	$(INSTALL) -c $(LOCK) -e .
	touch $@

$(VENV)/.installed-dev: pyproject.toml $(LOCK) offerbook/__init__.py | $(BIN)/python
	$(INSTALL) -c $(LOCK) -e ".[dev]"
	touch $@ $(VENV)/.installed

demo: $(VENV)/.installed
	$(BIN)/offerbook search H100 --available --exclude-cloud vast --limit 5
	$(BIN)/offerbook search A10:1/6 L4:1/8 RTXPRO6000:1/8 --limit 5
	$(BIN)/offerbook search tpu-v6e --limit 5
	$(BIN)/offerbook plan examples/pipeline.yaml

test: $(VENV)/.installed-dev
	$(PYTEST)

test-quick: $(VENV)/.installed-dev
	$(PYTEST) -m "not slow"

test-provider: $(VENV)/.installed-dev
	$(if $(PROVIDER),,$(error Name the provider, as in: make test-provider PROVIDER=vast))
	$(PYTEST) --provider="$(PROVIDER)"

soak: $(VENV)/.installed-dev
	OFFERBOOK_TEST_REQUIRE_ALL=1 $(BIN)/pytest -q -n auto --dist worksteal --soak tests/provisioning/drivers

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed-dev
	$(BIN)/python -m scripts.api_reference
	$(BIN)/python -m scripts.provider_table

hooks: $(VENV)/.installed-dev
	$(BIN)/pre-commit install

# Locked versions stay where they can. UPGRADE=duckdb moves one, and UPGRADE=all every one.
lock: | $(BIN)/python
	$(INSTALL) uv
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 \
		--python $(BIN)/python --quiet --no-annotate --custom-compile-command "make lock" \
		$(if $(filter all,$(UPGRADE)),--upgrade,$(UPGRADE:%=--upgrade-package %)) -o $(LOCK)

.peers/.installed: benchmarks/peers.txt
	$(PYTHON) -m venv .peers
	.peers/bin/python -m pip install --quiet -r $<
	touch $@

bench: $(VENV)/.installed-dev .peers/.installed
	mkdir -p .benchmarks
	$(BIN)/pytest -q benchmarks --benchmark-columns=median,min,max,rounds \
		--benchmark-json=.benchmarks/latest.json
