"""The models that come with Hyoid, trusted by their hashes."""

from pathlib import Path

from models.bundle import Bundle
from models.errors import HyoidError

SHIPPED_SHA256 = {
    "locator": "5c835ae90a20577825616cc81bfda48a150e222af429b809dcd23c982e895d70",
}


def shipped_bundle(name: str) -> Bundle:
    bundle = Bundle.read(Path(__file__).with_name(name))
    if bundle.sha256 != SHIPPED_SHA256[name]:
        raise HyoidError(f"The shipped model {name} has been changed. Install Hyoid again.")
    return bundle
