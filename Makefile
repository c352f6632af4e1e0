PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo serve quick test lint

install: $(INSTALLED)

# torch goes first, on its own, so that TORCH can name another build and nothing replaces it.
TORCH ?= torch==2.13.0
$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(TORCH)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

DEMO_RUN ?= $(or $(TIDEGRAPH_STORAGE),$(HOME)/.tidegraph)/runs/demo
demo: install
	$(BIN)/python -m trainers.diffutkg --run $(DEMO_RUN)
	$(BIN)/python -m trainers.diffutkg forecast --run $(DEMO_RUN) --top 3 \
	  --subject "President (Aldoria)" --relation "Make a visit"

# Training returns at once if the demo's run is there.
serve: install
	$(BIN)/python -m trainers.diffutkg --run $(DEMO_RUN)
	$(BIN)/python -m trainers.serve --run $(DEMO_RUN) --open

# Every test that needs no cluster, S3 server, browser or public data, in one process for each core.
quick: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -m "not slow" --numprocesses logical --maxprocesses 8

test: install
	$(BIN)/python -m pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
