"""The models that come with Hyoid. Each is checked against its hash when it is read."""

from pathlib import Path

from models.bundle import Bundle
from models.errors import HyoidError

SHIPPED_SHA256 = {
    "locator": "96c03459c9504944928580206072eaa4f2118560f99f1378735e9bba4e4d536d",
    "survival-oral": "2090d9ba30d2e4792830032627d5ea4b31ebf21aaed197035b341bf35d46d8a9",
    "survival-pretreatment": "b1448d0c9c13e805872b2fb6a7e19715ed95601196bb1bd088eefdc0edce54d3",
    "contours": "c2f7131d07458decaceea81cbd33a4f112216479641f231f0ff9b0909f31409a",
    "brief": "e045e487281b8c4a1647b88fe2c054d30116c199a1a1f80ebb3bd73fc9c5f336",
}
EARLIER_LOCATORS = ("b36f5096c11c0e092440e16b919c0d71a448db940c566297bc37720c577f4544",)
"""Those of earlier releases. Each stays for good, as models were approved with it."""

FOLDER = Path(__file__).parent


def shipped_bundle(name: str) -> Bundle:
    return _checked(FOLDER / name, SHIPPED_SHA256[name])


def shipped_with_hash(sha256: str) -> Bundle | None:
    """A model of this release or an earlier locator. None for any other hash."""
    for name, shipped in SHIPPED_SHA256.items():
        if shipped == sha256:
            return shipped_bundle(name)
    if sha256 in EARLIER_LOCATORS:
        return _checked(FOLDER / "earlier-locators" / sha256[:12], sha256)
    return None


def _checked(folder: Path, sha256: str) -> Bundle:
    bundle = Bundle.read(folder)
    if bundle.sha256 != sha256:
        name = bundle.manifest.name
        raise HyoidError(f"The shipped model {name} has been changed. Install Hyoid again.")
    return bundle
