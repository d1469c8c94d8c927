"""Where a head-and-neck cancer arose."""

from enum import StrEnum

from models.errors import HyoidError


class Site(StrEnum):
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

    @property
    def in_a_sentence(self) -> str:
        return "another head-and-neck site" if self is Site.OTHER else f"the {self}"


THROAT = (Site.LARYNX, Site.HYPOPHARYNX, Site.OROPHARYNX, Site.NASOPHARYNX)
