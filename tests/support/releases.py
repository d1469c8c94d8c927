"""Stands in for releases that ship one locator or another."""

import shutil
from contextlib import contextmanager
from functools import cache
from unittest import mock

from safetensors.torch import load, save

from models import shipped
from models.bundle import MANIFEST, WEIGHTS, Bundle

FIRST_LOCATOR = shipped.shipped_with_hash(shipped.EARLIER_LOCATORS[0])


@cache
def bolder_locator(name="locator", by=1.0):
    """It finds larger structures than the first, so that a model's crops differ."""
    weights = load(FIRST_LOCATOR.contents[WEIGHTS])
    weights["head.2.bias"] += by
    files = {file: content for file, content in FIRST_LOCATOR.contents.items() if file != MANIFEST}
    settings = FIRST_LOCATOR.manifest.settings | {"training_scans": [f"{name} {by}"]}
    manifest = FIRST_LOCATOR.manifest.model_copy(update={"name": name, "settings": settings})
    return Bundle.assemble(manifest, files | {WEIGHTS: save(weights)})


@contextmanager
def release_with(locator, folder):
    """`folder` is a new one, for that release's models."""
    shutil.copytree(shipped.FOLDER, folder, ignore=shutil.ignore_patterns("locator", "*.py*"))
    locator.write(folder / "locator")
    with (
        mock.patch.object(shipped, "FOLDER", folder),
        mock.patch.dict(shipped.SHIPPED_SHA256, locator=locator.sha256),
    ):
        yield
