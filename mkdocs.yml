# `make docs` builds the manual. It must load nothing from the internet, because many hospital
# networks cannot reach it.
site_name: Hyoid
site_description: The manual of Hyoid, a DICOM node for head-and-neck cancer
site_dir: build/manual
strict: true
use_directory_urls: false  # so that the pages also open from a folder, with no web server

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

hooks:
  - scripts/manual_links.py
not_in_nav: /repository/

theme:
  name: material
  font: false
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - navigation.tabs
    - search.highlight

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

nav:
  - Start:
      - index.md
      - start/first-node.md
      - start/tutorial.md
      - start/outlining-tutorial.md
  - For radiologists:
      - radiologists/results.md
      - radiologists/brief.md
      - radiologists/paragraph.md
      - radiologists/confirming.md
      - radiologists/tumour-board.md
      - radiologists/outlines.md
      - radiologists/questions.md
      - radiologists/certainty.md
      - radiologists/survival.md
      - radiologists/feedback.md
      - radiologists/trying-a-case.md
  - For IT:
      - Planning:
          - Requirements: it/requirements.md
          - it/hardware.md
      - Setting up:
          - it/installing.md
          - it/pacs.md
          - it/ehr.md
          - it/bulk-data.md
          - it/network.md
          - it/delivery.md
          - it/hl7.md
          - it/fhir-results.md
          - it/logins.md
          - it/contours.md
          - it/several-machines.md
      - Daily work:
          - it/running.md
          - it/fetching.md
          - it/console.md
          - it/connections.md
          - it/monitoring.md
          - it/upgrading.md
      - Solving a problem:
          - it/troubleshooting.md
          - it/identity-checks.md
          - it/withdrawing.md
          - it/clock.md
      - Protecting data:
          - it/storage.md
          - it/backups.md
          - it/key-rotation.md
          - it/audit.md
          - it/formats.md
  - For model builders:
      - models/models.md
      - models/pacs-cohorts.md
      - models/survival-cohorts.md
      - models/review-sheet.md
      - models/contour-cohorts.md
      - models/nnunet-export.md
      - models/cohort-tables.md
      - models/image-inputs.md
      - models/training.md
      - models/default-ct-model.md
      - models/training-outlines.md
      - models/importing.md
      - models/importing-nnunet.md
      - models/importing-monai.md
      - models/importing-onnx.md
      - models/importing-classifiers.md
      - models/evaluation.md
      - models/evaluating-outlines.md
      - models/totalsegmentator.md
      - models/survival-models.md
      - models/survival-training.md
      - models/recalibrating.md
      - models/approving.md
      - models/live-accuracy.md
  - Reference:
      - reference/glossary.md
      - reference/settings.md
      - reference/lifecycle.md
      - reference/reasons.md
      - reference/results-json.md
      - reference/conformance.md
      - reference/dicom-objects.md
      - reference/series.md
      - reference/reading-contours.md
      - reference/chart.md
      - reference/notes.md
      - reference/facts-from-text.md
      - reference/weighing-facts.md
      - reference/measurements.md
      - reference/stage-groups.md
      - reference/treatment-and-spread.md
      - reference/figures.md
      - reference/benchmark.md
      - reference/architecture.md
      - reference/developing.md
      - repository/CHANGELOG.md
