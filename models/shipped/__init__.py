"""The models that come with Hyoid, trusted by their hashes."""

from pathlib import Path

from models.bundle import Bundle
from models.errors import HyoidError

SHIPPED_SHA256 = {
    "locator": "b36f5096c11c0e092440e16b919c0d71a448db940c566297bc37720c577f4544",
    "survival-oral": "8eb51bfbd4cddbb37fe72dedf00795b435d3d47d905bc50c82914b0926c047ad",
    "survival-pretreatment": "c7cc77f020462c0add21e8bdde278372f441b42a3536af5a832228c76d97d9ee",
}


def shipped_bundle(name: str) -> Bundle:
    bundle = Bundle.read(Path(__file__).with_name(name))
    if bundle.sha256 != SHIPPED_SHA256[name]:
        raise HyoidError(f"The shipped model {name} has been changed. Install Hyoid again.")
    return bundle
