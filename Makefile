PYTHON ?= python3
BIN := .venv/bin
HAS_DRIVER := $(shell command -v nvidia-smi)
# Its name holds the extra, so that a driver installed later brings CuPy.
INSTALLED := .venv/installed$(if $(HAS_DRIVER),-gpu)
DEV := $(INSTALLED)-dev
COMMA := ,
WORKERS := 2
SITE := build/site

export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: start test test-full test-gpu test-install lint dist docs picture course highlighter record

start: $(INSTALLED)
	$(BIN)/tensorcraft start $(ARGS)

test: lint
	$(BIN)/python -m autograde.authoring.build --solved build/solved
	$(BIN)/pytest -n $(WORKERS) --dist loadscope --nbval-lax --nbval-cell-timeout 300 -m "not exhaustive" tests course build/solved

test-full: $(DEV) $(INSTALLED)-triton
	$(BIN)/pytest -n $(WORKERS) -m exhaustive tests

# With the backend forced, a missing GPU is an error. One process, so that no test disturbs another's timing.
test-gpu: export TENSORCRAFT_BACKEND := gpu
test-gpu: $(INSTALLED)
	$(BIN)/tensorcraft doctor
	$(MAKE) -j1 test test-full WORKERS=0

# Each way of installing, in a new environment. It downloads gigabytes, and the git URL sees only what is committed.
test-install: $(DEV)
	$(BIN)/pytest -rP tests/project/test_distribution.py tests/project/install_trials.py

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

dist: $(DEV)
	$(BIN)/python -m build

docs: $(INSTALLED)-docs $(patsubst course/%,$(SITE)/executed/%,$(wildcard course/[0-9]*.ipynb))
	rm -rf docs/course
	$(BIN)/python -m tools.site_chapters $(SITE)/executed docs/course
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --doctree-dir $(SITE)/doctrees docs $(SITE)/html
	@echo "Open $(SITE)/html/index.html"

# A chapter runs again only when it or the code has changed. The capstone reads the others' answers from beside it.
$(SITE)/executed/%.ipynb: solutions/%.md course/%.ipynb $(shell find tensorcraft autograde -type f ! -name '*.pyc') | $(SITE)/solved
	@mkdir -p $(@D)
	$(BIN)/jupyter execute $(SITE)/solved/$*.ipynb --output=../executed/$*

.PHONY: $(SITE)/solved
$(SITE)/solved: $(INSTALLED)
	$(BIN)/python -m autograde.authoring.build --solved $@

# The README's picture. Needs Chromium.
picture: $(DEV)
	$(BIN)/python -m tools.report_picture gemm.tiled tests/cases/gemm_no_second_barrier.cu docs/report.png

course: $(INSTALLED)
	$(BIN)/python -m autograde.authoring.build

# Needs Node. The result is committed, so that installing does not.
highlighter: $(INSTALLED)
	cd labextension && npm install --no-package-lock --no-audit --no-fund
	$(BIN)/jupyter-builder build labextension

# On the reference GPU: what the chapters show to readers who have none, and what the simulator must agree with.
record: $(INSTALLED)
	$(BIN)/tensorcraft bench --json tensorcraft/recorded/bench.json --table docs/benchmarks.md
	rm -f tensorcraft/recorded/cells/*.json
	TENSORCRAFT_RECORD=$(abspath tensorcraft/recorded/cells) $(BIN)/jupyter execute course/*.ipynb
	$(BIN)/python -m tools.record_device
	cd tests && $(abspath $(BIN))/python -m hardware
	$(BIN)/python -m benchmarks.corpus.record times
	$(BIN)/python -m benchmarks.corpus.record profiles

$(INSTALLED): pyproject.toml labextension/prebuilt/package.json
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "TensorCraft needs Python 3.11 or newer: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[programs$(if $(HAS_DRIVER),$(COMMA)gpu)]"
	touch $@

$(DEV) $(INSTALLED)-docs $(INSTALLED)-triton: $(INSTALLED)-%: $(INSTALLED)
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
