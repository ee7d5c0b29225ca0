PYTHON ?= python3
VENV ?= .venv
WORKERS ?= 2
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
FUZZERS := $(VENV)/fuzzers
PIP_INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
COMPILE := $(BIN)/uv pip compile --quiet --universal --generate-hashes --python-version 3.11 \
	--custom-compile-command "make lock" $(LOCK_FLAGS)

.PHONY: help install demo test test-fast soak mutations fuzz image-test bench lint crds lock

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-10s %s\n", $$1, $$2}' Makefile

install: $(INSTALLED) ## Set up .venv from the lock; the other targets do this when needed

demo: $(INSTALLED) ## Take a tour on a local control plane; ARGS=--once exits afterwards
	$(BIN)/gitopsd demo $(ARGS)

test: $(INSTALLED) ## Run every test; ARGS goes to pytest
	$(BIN)/python -m compileall -q gitopsd
	$(BIN)/pytest --numprocesses $(WORKERS) $(ARGS)

test-fast: $(INSTALLED) ## Run the tests that need no cluster
	$(BIN)/pytest --numprocesses $(WORKERS) -m "not cluster" $(ARGS)

soak: $(INSTALLED) ## Run the daemon under random commits, edits and faults; MINUTES=30, LIFECYCLE=template, SEED= repeats the draws
	MINUTES=$(MINUTES) SEED=$(SEED) LIFECYCLE=$(LIFECYCLE) $(BIN)/pytest tests/model/soak.py --capture=no --tb=short $(ARGS)

mutations: $(INSTALLED) ## Put bugs into the daemon, and check that the model-based test catches each
	$(BIN)/pytest tests/model/mutations.py --capture=no --tb=short $(ARGS)

fuzz: $(FUZZERS)/.installed ## Fuzz the parsers and the HTTP API, and try every limit; SECONDS=30 for each target
	FUZZ_SECONDS=$(SECONDS) PYTHONPATH=$(abspath $(FUZZERS)) $(BIN)/pytest --capture=no --tb=short \
		tests/fuzz/parsers.py tests/fuzz/api.py tests/limits/full_size.py $(ARGS)

image-test: $(INSTALLED) ## Build the image with buildah and sync from inside it; needs root and debootstrap
	$(BIN)/pytest tests/deploy/image.py $(ARGS)

bench: $(INSTALLED) ## Measure gitopsd beside kubectl and flux; ARGS=--help lists the options
	$(BIN)/python -m bench $(ARGS)

lint: $(INSTALLED) ## Check style, types and layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

crds: $(INSTALLED) ## Write config/crds from the models in gitopsd/core/spec
	$(BIN)/python -m gitopsd.config.definitions config/crds

lock: $(INSTALLED) ## Bring requirements/ in line with pyproject.toml; LOCK_FLAGS=--upgrade takes newer releases
	$(COMPILE) pyproject.toml --extra dev --output-file requirements/dev.txt
	$(COMPILE) pyproject.toml --extra aws --extra azure --extra gcp --constraint requirements/dev.txt --no-annotate \
		--output-file requirements/image.txt
	$(COMPILE) requirements/image-build.in --constraint requirements/dev.txt --no-annotate \
		--output-file requirements/image-build.txt
	$(COMPILE) requirements/fuzz.in --constraint requirements/dev.txt --no-annotate --output-file requirements/fuzz.txt

# Apart from the rest, since atheris has wheels for few platforms.
$(FUZZERS)/.installed: requirements/fuzz.txt $(INSTALLED)
	rm -rf $(FUZZERS)
	$(PIP_INSTALL) --require-hashes --requirement requirements/fuzz.txt --target $(FUZZERS)
	@touch $@

$(INSTALLED): requirements/dev.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gitopsd needs Python 3.11 or newer: set PYTHON")'
	@echo "Installing the Python packages in $(VENV)"
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(PIP_INSTALL) --require-hashes --requirement requirements/dev.txt
	$(PIP_INSTALL) --no-deps --no-build-isolation --editable .
	@touch $@
