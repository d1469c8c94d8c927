"""The keys of a model's manifest that mean the same whether it is imported or trained."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from handlers.clinical.sites import Site
from models.errors import HyoidError
from models.segmenter.settings import Role
from node.config.sections import ConfigSection, lower_case
from node.config.toml_files import closest

T = TypeVar("T")

LONGEST_TITLE = 64
"""A title is the meaning of a DICOM code, which can be no longer."""
_JOINERS = dict.fromkeys((0x200C, 0x200D))
"""They are invisible, but Persian and some Indian scripts are spelt with them."""


def unknown_word(word: str, what: str, known: Collection[str]) -> ValueError:
    close = closest(word, known)
    advice = f'did you mean "{close}"?' if close else f"use one of {', '.join(known)}"
    return ValueError(f"{word!r} is not {what}; {advice}")


def one_line(longest: int) -> AfterValidator:
    def check(text: str) -> str:
        text = " ".join(text.split())
        if len(text) > longest:
            raise ValueError(f"has {len(text)} characters; shorten it to {longest}")
        if not text.translate(_JOINERS).isprintable():
            raise ValueError("has an invisible or control character; type it again")
        return text

    return AfterValidator(check)


def _title(text: str) -> str:
    if not text or "\\" in text:
        raise ValueError("write a few words for the reader of the report, with no backslash")
    return text


def _site(text: Any) -> Site:
    try:
        return Site.parse(str(text))
    except HyoidError:
        raise unknown_word(str(text), "a tumour site", [each.value for each in Site]) from None


def _role(text: Any) -> Role:
    if isinstance(text, dict):
        raise ValueError('put a name that has a dot in quotes, such as "PTV.70"')
    if lower_case(text) not in list(Role):
        raise unknown_word(str(text), "a role", [each.value for each in Role])
    return Role(lower_case(text))


Sites = Annotated[
    tuple[Annotated[Site, BeforeValidator(_site)], ...],
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
    AfterValidator(lambda sites: tuple(dict.fromkeys(sites))),
]
Title = Annotated[str, one_line(LONGEST_TITLE), AfterValidator(_title)]


class SourceManifest(ConfigSection):
    """Where a model or its data came from, for its model card."""

    credit: Annotated[str, one_line(1000)] = ""
    licence: Annotated[str, one_line(200)] = ""


class OutlinesManifest(SourceManifest):
    """Which scans a segmenter is for, and which of its labels are reported."""

    region: Annotated[Literal["scan", "neck"], BeforeValidator(lower_case)] = "scan"
    contrast: bool = False
    labels: dict[str, Annotated[Role, BeforeValidator(_role)]] = Field(default_factory=dict)

    @field_validator("labels", mode="before")
    @classmethod
    def _holds_no_stray_key(cls, labels: Any) -> Any:
        """TOML puts a key that is added at the end of the file into the last table."""
        for name, role in labels.items() if isinstance(labels, dict) else ():
            if name in cls.model_fields and lower_case(role) not in list(Role):
                raise ValueError(f"move `{name}` to the top of the file, above the first heading")
        return labels

    def require_sites_for_a_cancer(self, sites: Collection[Site]) -> None:
        if not sites and any(role != Role.ANATOMY for role in self.labels.values()):
            raise ValueError(
                "sites: a model with a primary or node label runs only on a known cancer; list "
                f"the sites that it is for, from {', '.join(Site)}"
            )


def under_own_names(written: Mapping[str, T], names: Collection[str], whose: str) -> dict[str, T]:
    """A manifest's table under `names`, which it may spell in another case or with spaces."""
    found: dict[str, T] = {}
    for label, value in written.items():
        alike = [each for each in names if _plain(each) == _plain(label)]
        if label not in alike and len(alike) != 1:
            close = closest(label, names)
            hint = f" Did you mean {close!r}?" if close else ""
            raise HyoidError(
                f"The manifest's label {label!r} is not the {whose}'s.{hint} "
                f"The {whose}'s labels are: {', '.join(map(repr, names))}."
            )
        if (name := label if label in alike else alike[0]) in found:
            raise HyoidError(f"The manifest names the label {name!r} twice. Remove one.")
        found[name] = value
    return found


def _plain(name: str) -> list[str]:
    return name.casefold().replace("_", " ").split()
