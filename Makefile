PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test lint locator

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/hyoid demo --out hyoid-demo

# Two workers of one thread each finish sooner than one of two.
test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Rebuilds the shipped locator as build/locator: make locator OPENKBP=path/to/openkbp
locator: $(INSTALLED)
	$(BIN)/python scripts/openkbp_tables.py "$(OPENKBP)" build/openkbp
	$(BIN)/hyoid train locator --cohort build/openkbp/train.csv --test build/openkbp/validation.csv \
		--out build/locator --credit "$$(cat scripts/openkbp-credit.txt)"
