"""The models that come with Hyoid, trusted by their hashes."""

from pathlib import Path

from models.bundle import Bundle
from models.errors import HyoidError

SHIPPED_SHA256 = {
    "locator": "b36f5096c11c0e092440e16b919c0d71a448db940c566297bc37720c577f4544",
    "survival-oral": "b4a501cd565557a49748c1d63fbb68f0242e8506bacd3e660a420d1fb5655e75",
    "survival-pretreatment": "0493815444073d0af5f13d2b2d805c700ec09a42acbc8ad34d176ab3d1b70882",
}


def shipped_bundle(name: str) -> Bundle:
    bundle = Bundle.read(Path(__file__).with_name(name))
    if bundle.sha256 != SHIPPED_SHA256[name]:
        raise HyoidError(f"The shipped model {name} has been changed. Install Hyoid again.")
    return bundle
