"""The models that come with Hyoid, trusted by their hashes."""

from pathlib import Path

from models.bundle import Bundle
from models.errors import HyoidError

SHIPPED_SHA256 = {
    "locator": "68b4469c79373574d58c3060a82ef1c8471b9aa2fee585e3ef58286f7b7452fb",
}


def shipped_bundle(name: str) -> Bundle:
    bundle = Bundle.read(Path(__file__).with_name(name))
    if bundle.sha256 != SHIPPED_SHA256[name]:
        raise HyoidError(f"The shipped model {name} has been changed. Install Hyoid again.")
    return bundle
