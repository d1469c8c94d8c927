"""The sites of head-and-neck cancer, and the words that name them."""

import re
from enum import StrEnum

from models.errors import HyoidError


class Site(StrEnum):
    """Where a head-and-neck cancer arose."""

    LARYNX = "larynx"
    HYPOPHARYNX = "hypopharynx"
    OROPHARYNX = "oropharynx"
    NASOPHARYNX = "nasopharynx"
    ORAL_CAVITY = "oral cavity"
    OTHER = "other head and neck"

    @classmethod
    def parse(cls, text: str) -> "Site":
        words = " ".join(text.lower().replace("_", " ").replace("-", " ").split())
        if words == "buccal mucosa":
            return cls.ORAL_CAVITY
        if words not in list(cls):
            raise HyoidError(f"{text!r} is not a tumour site: use one of {', '.join(cls)}")
        return cls(words)

    @classmethod
    def named_in(cls, text: str) -> set["Site"]:
        """The sites that a text names. "Base of tongue" names only the oropharynx."""
        named, rest = set(), text.lower()
        for pattern, site in _WORDS.items():
            rest, count = re.subn(pattern, " ", rest)
            if count:
                named.add(site)
        return named - {cls.OTHER} or named

    @property
    def in_a_sentence(self) -> str:
        return "another head-and-neck site" if self is Site.OTHER else f"the {self}"


THROAT = (Site.LARYNX, Site.HYPOPHARYNX, Site.OROPHARYNX, Site.NASOPHARYNX)

# Longer names come first, so that "base of tongue" is taken before "tongue".
_WORDS = {
    r"\bhypo-?pharyn\w+|laryngopharyn\w+|p[yi]riform (sinus|fossa)|post-?cricoid": Site.HYPOPHARYNX,
    r"\bnaso-?pharyn\w+": Site.NASOPHARYNX,
    r"\boro-?pharyn\w+|\btonsil\w*|base of (the )?tongue|tongue,? base|soft palate|\buvula"
    r"|\bvallecula": Site.OROPHARYNX,
    r"\blaryn(x|geal)|glott(is|ic)\b|vocal (cord|fold)": Site.LARYNX,
    r"\boral (cavity|cancer|squamous|carcinoma)|\b(tongue|mouth|buccal|retromolar|gum|lip)\b"
    r"|\bgingiva|hard palate|alveolar ridge": Site.ORAL_CAVITY,
    r"head (and|&) neck|nasal cavity|paranasal|sinonasal|maxillary sinus|salivary"
    r"|parotid": Site.OTHER,
}
