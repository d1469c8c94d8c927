PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# The tests start many processes, and each would compile Hyoid afresh.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test lint medplum locator survival-oral survival-pretreatment

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/hyoid demo --out hyoid-demo

# For two cores: workers of one thread each, and a third for while the others wait on a peer.
test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# An independent FHIR search engine, for one test that is skipped without it.
medplum:
	npm install --prefix build/medplum --silent --ignore-scripts --no-audit --no-fund \
		@medplum/core@5.2 @medplum/definitions@5.2 @medplum/fhir-router@5.2

# Rebuilds the shipped locator as build/locator: make locator OPENKBP=path/to/openkbp
locator: $(INSTALLED)
	$(BIN)/python scripts/openkbp_tables.py "$(OPENKBP)" build/openkbp
	$(BIN)/hyoid train locator --cohort build/openkbp/train.csv --test build/openkbp/validation.csv \
		--out build/locator --credit "$$(cat scripts/openkbp-credit.txt)"

# make survival-oral TCGA=path/to/tcga-hnsc.csv HANCOCK=path/to/hancock
survival-oral: $(INSTALLED)
	$(BIN)/python scripts/survival_tables.py tcga "$(TCGA)" build/tcga-oral.csv
	$(BIN)/python scripts/survival_tables.py hancock "$(HANCOCK)" build/hancock-oral.csv
	$(BIN)/hyoid train survival --cohort build/tcga-oral.csv --test build/hancock-oral.csv \
		--out build/$@ --treatment "surgery first, and then the usual further treatment" \
		--clock "diagnosis, which in its cohort was at or shortly before surgery" \
		--credit "$$(cat scripts/tcga-credit.txt)"

# make survival-pretreatment RADCURE=path/to/radcure.xlsx
survival-pretreatment: $(INSTALLED)
	$(BIN)/python scripts/survival_tables.py radcure "$(RADCURE)" build/radcure.csv
	$(BIN)/hyoid train survival --cohort build/radcure.csv --out build/$@ \
		--treatment "definitive radiotherapy" \
		--clock "diagnosis, which in its cohort was about 46 days before radiotherapy" \
		--credit "$$(cat scripts/radcure-credit.txt)"
