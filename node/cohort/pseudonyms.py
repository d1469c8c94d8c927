"""Names that stand for patients and UIDs: the same in all of a site's cohorts, for good."""

import re

from node.cohort.cells import plain_id
from node.storage.keys import SiteKey

_PSEUDONYM = re.compile(r"hyoid-[0-9a-f]{24}")


def pseudonym_of(patient_id: str, key: SiteKey) -> str:
    """Of the ID as a cohort table would give it. That of a pseudonym is itself."""
    if _PSEUDONYM.fullmatch(patient_id):
        return patient_id
    return f"hyoid-{key.digest(plain_id(patient_id).encode(), 'cohort patient')[:24]}"


def uid_for(uid: str, key: SiteKey) -> str:
    return f"2.25.{int(key.digest(uid.encode(), 'cohort uid')[:32], 16)}"
