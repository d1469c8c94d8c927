from datetime import date

import pytest

from models.bundle import CARD, MANIFEST, Bundle, Manifest
from models.errors import HyoidError
from models.shipped import shipped_bundle


@pytest.fixture
def folder(tmp_path):
    manifest = Manifest(
        name="m", task="staging", trained_on=date.today(), settings={}, evaluation={}
    )
    Bundle.assemble(manifest, {"weights.safetensors": b"weights"}).write(tmp_path / "m")
    return tmp_path / "m"


def test_a_changed_byte_is_detected(folder):
    assert Bundle.read(folder).contents["weights.safetensors"] == b"weights"
    (folder / "weights.safetensors").write_bytes(b"weighTs")
    with pytest.raises(HyoidError, match="does not match its hash"):
        Bundle.read(folder)


@pytest.mark.parametrize(
    ("old", "new"), [('"weights.safetensors"', '"../weights"'), ('"format": 1', '"format": 99')]
)
def test_a_manifest_that_leaves_its_folder_or_is_newer_is_refused(folder, old, new):
    (folder / MANIFEST).write_text((folder / MANIFEST).read_text().replace(old, new))
    with pytest.raises(HyoidError, match="damaged or from a newer"):
        Bundle.read(folder)


def test_a_bundle_is_never_overwritten(folder):
    with pytest.raises(HyoidError, match="already exists"):
        Bundle.read(folder).write(folder)


def test_the_shipped_locator_is_small_and_credits_its_data():
    bundle = shipped_bundle("locator")
    assert sum(map(len, bundle.contents.values())) < 10_000_000
    assert b"OpenKBP" in bundle.contents[CARD]


def test_a_shipped_model_is_trusted_by_its_hash_alone(monkeypatch):
    monkeypatch.setattr("models.shipped.SHIPPED_SHA256", {"locator": "0" * 64})
    with pytest.raises(HyoidError, match="has been changed"):
        shipped_bundle("locator")
