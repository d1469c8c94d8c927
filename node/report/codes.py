"""Codes for the SR. What the standard has no verified code for is in a declared private scheme."""

import hashlib
import re

import highdicom as hd
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from handlers.clinical.sites import Site
from handlers.geometry.images import Modality
from node.report.header import within_64_bytes

SCHEME = "99HYOID"

PERCENT = Code("%", "UCUM", "%")
MILLILITRE = Code("ml", "UCUM", "ml")
MILLIMETRE = Code("mm", "UCUM", "mm")
PROCEDURES = {
    Modality.CT: Code("25045-6", "LN", "CT unspecified body region"),
    Modality.ENDOSCOPY: Code("NASAL_ENDOSCOPY", SCHEME, "Nasal endoscopy"),
}

STRUCTURE_CODES = {"larynx": codes.SCT.Larynx, "mandible": codes.SCT.Mandible}
SITE_CODES = {
    Site.LARYNX: codes.SCT.Larynx,
    Site.HYPOPHARYNX: codes.SCT.Hypopharynx,
    Site.OROPHARYNX: codes.SCT.Oropharynx,
    Site.NASOPHARYNX: codes.SCT.Nasopharynx,
    Site.ORAL_CAVITY: codes.SCT.OralCavity,
    Site.OTHER: codes.SCT.HeadAndNeck,
}


def private(meaning: str, value: str | None = None) -> Code:
    """With no `value`, the meaning gives one: itself where it fits, and else its hash."""
    if value is None:
        fits = re.fullmatch(r"[A-Za-z0-9 ]{1,16}", meaning)
        hashed = hashlib.sha256(meaning.encode()).hexdigest()[:16]
        value = (meaning.replace(" ", "_") if fits else hashed).upper()
    return Code(value, SCHEME, within_64_bytes(meaning))


def scheme_declaration() -> hd.coding_schemes.CodingSchemeIdentificationItem:
    return hd.coding_schemes.CodingSchemeIdentificationItem(
        designator=SCHEME,
        name="Hyoid's predictions and report headings",
        responsible_organization="Hyoid",
    )
