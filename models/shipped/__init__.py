"""The models that come with Hyoid, trusted by their hashes."""

from pathlib import Path

from models.bundle import Bundle
from models.errors import HyoidError

SHIPPED_SHA256 = {
    "locator": "b36f5096c11c0e092440e16b919c0d71a448db940c566297bc37720c577f4544",
    "survival-oral": "3f53ce2d8718d19aeec4a3f837f612605a0fd3935f003a516af722e243a27d6a",
    "survival-pretreatment": "3cafdf103adafc70124c5d7df0c1de400ebbbcbc734369e374e38940b2aa9f2b",
}


def shipped_bundle(name: str) -> Bundle:
    bundle = Bundle.read(Path(__file__).with_name(name))
    if bundle.sha256 != SHIPPED_SHA256[name]:
        raise HyoidError(f"The shipped model {name} has been changed. Install Hyoid again.")
    return bundle
