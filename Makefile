PYTHON ?= python3
BIN := .venv/bin
# Hyoid alone, and Hyoid with the tools for tests and docs.
RUNNABLE := .venv/.runnable
INSTALLED := .venv/.installed
# With CPU=1, PyTorch comes from here, without CUDA.
CPU_INDEX ?= https://download.pytorch.org/whl/cpu
PIP_INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
UV := build/uv/bin/uv
OLDEST := build/oldest
# The tests start many processes, and each would compile Hyoid afresh.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test quick gpu-check test-oldest constraints lint docs screenshots peers ohif \
	locator survival-oral survival-pretreatment

install: $(INSTALLED)

$(RUNNABLE): EXTRAS :=
$(INSTALLED): EXTRAS := [dev]
$(RUNNABLE) $(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(if $(filter-out 0,$(CPU)),$(PIP_INSTALL) --no-deps --index-url $(CPU_INDEX) torch torchvision)
	$(PIP_INSTALL) --editable '.$(EXTRAS)'
	touch $(RUNNABLE) $@

demo: $(RUNNABLE)
	$(BIN)/hyoid demo --out hyoid-demo

# For two cores: workers of one thread each, and a third for while the others wait on a peer.
test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

quick: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal -m "not slow"

# It installs nothing, so it needs no network. Without .venv, it uses $(PYTHON) as it is.
gpu-check: HERE := $(if $(wildcard $(INSTALLED)),$(BIN)/python,$(PYTHON))
gpu-check:
	@$(HERE) -c 'import pytest, torch' 2>/dev/null || { echo 'Run `make install` first.' >&2; exit 1; }
	@$(HERE) -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else \
		"PyTorch finds no CUDA GPU. Check nvidia-smi, and install without CPU=1.")'
	$(HERE) -m pytest -m gpu; tests=$$?; \
		$(HERE) -m scripts.benchmarks --only gpu --repeats 3 && exit $$tests

# Between them, these import every module, receive, read, train, report, store and serve pages.
CORE_TESTS := tests/test_dependencies.py tests/test_stored_formats.py \
	$(patsubst %,tests/node/%.py,ingest/test_receiving imaging/test_transfer_syntaxes dicom/test_tls \
		fhir/test_chart fhir/test_client admin/test_keys_and_backups analysis/test_endoscopy \
		analysis/test_prognosis report/test_pictures delivery/test_no_answer cohort/test_tables \
		console/test_health_and_metrics console/test_access console/test_studies) \
	tests/models/test_survival.py

# The oldest version of each dependency that pyproject.toml allows, in an environment of its own.
test-oldest: $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON) $(OLDEST)
	$(UV) pip compile --quiet --python $(OLDEST) --resolution lowest-direct --extra cluster \
		pyproject.toml > $(OLDEST)/versions.txt
	$(UV) pip install --quiet --python $(OLDEST) --requirement $(OLDEST)/versions.txt \
		--editable . playwright pytest SimpleITK statsmodels trustme
	HYOID_TEST_OLDEST=1 OMP_NUM_THREADS=1 $(OLDEST)/bin/pytest $(CORE_TESTS)

# Keeps the pins that still fit. To raise them: make constraints UPGRADE=--upgrade
# CUDA's packages are left out, as each build of torch names its own.
constraints: $(UV)
	cp constraints.txt build/constraints.txt
	$(UV) pip compile --quiet --universal --python-version 3.11 --all-extras \
		--no-annotate --no-header $(UPGRADE) pyproject.toml -o build/constraints.txt
	echo '# The versions that `make install` and the Dockerfile take. `make constraints` writes this.' \
		> constraints.txt
	grep -Ev '^(nvidia-|cuda-|triton=)' build/constraints.txt >> constraints.txt

$(UV):
	$(PYTHON) -m venv build/uv
	build/uv/bin/pip install --quiet uv

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

screenshots: $(INSTALLED)
	$(BIN)/python scripts/screenshots.py
	$(BIN)/python -m scripts.board_screenshot

# An independent FHIR server and OpenID provider, for tests that are skipped without them.
peers:
	npm install --prefix build/peers --silent --ignore-scripts --no-audit --no-fund \
		@medplum/core@5.2 @medplum/definitions@5.2 @medplum/fhir-router@5.2 oidc-provider@9

# A viewer that someone else wrote, for one test that is skipped without it.
ohif:
	mkdir -p build/ohif
	npm pack --silent --pack-destination build/ohif @ohif/app@3.13.2
	tar -xzf build/ohif/ohif-app-3.13.2.tgz -C build/ohif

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
