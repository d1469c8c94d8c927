"""The manifest: a TOML file that says what a model's own files cannot."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from handlers.clinical.sites import Site
from models.errors import HyoidError
from models.segmenter.settings import Role
from node.config.sections import ConfigSection, File
from node.config.toml_files import closest

LONGEST_TITLE = 64
"""A title is the meaning of a DICOM code, which can be no longer."""
_JOINERS = dict.fromkeys((0x200C, 0x200D))
"""They are invisible, but Persian and some Indian scripts are spelt with them."""


def lower_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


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


def _existing(path: Path) -> Path:
    if not path.exists():
        raise ValueError(
            f"{path} does not exist; a relative path starts from the manifest's folder"
        )
    return path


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


def axis_codes(text: str) -> str:
    codes = re.sub(r"[\s,+()']", "", text.upper())
    if len(codes) != 3 or not all(set(pair) & set(codes) for pair in ("LR", "PA", "IS")):
        raise ValueError(
            f"{text!r} is not an orientation; write three letters, one each of L or R, P or A, "
            'and I or S, such as "LPS"'
        )
    return codes


Sites = Annotated[
    tuple[Annotated[Site, BeforeValidator(_site)], ...],
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
    AfterValidator(lambda sites: tuple(dict.fromkeys(sites))),
]
AxisCodes = Annotated[str, AfterValidator(axis_codes)]


class ImportManifest(ConfigSection):
    """The keys that every imported model may have."""

    credit: Annotated[str, one_line(1000)] = ""
    licence: Annotated[str, one_line(200)] = ""
    performance: Annotated[str, one_line(300)] = ""
    """As its makers state it. Reports quote it."""


class SampleSection(ConfigSection):
    """[sample]: a CT, and the label map that the model's own software gives for it."""

    ct: Annotated[File, AfterValidator(_existing)]
    expected: Annotated[File, AfterValidator(_existing)]
    least_dice: Annotated[float, Field(ge=0.5, le=1)] = 0.95


class SegmenterManifest(ImportManifest):
    """What a segmenter is for, and which of its labels are reported."""

    title: Annotated[str, one_line(LONGEST_TITLE), AfterValidator(_title)]
    sites: Sites
    region: Annotated[Literal["scan", "neck"], BeforeValidator(lower_case)] = "scan"
    contrast: bool = False
    orientation: AxisCodes | None = None
    labels: dict[str, Annotated[Role, BeforeValidator(_role)]] = Field(default_factory=dict)
    """If it is left out, the error that follows the conversion lists the model's own names."""
    sample: SampleSection | None = None

    @field_validator("labels", mode="before")
    @classmethod
    def _holds_no_stray_key(cls, labels: Any) -> Any:
        """TOML puts a key that is added at the end of the file into the last table."""
        for name, role in labels.items() if isinstance(labels, dict) else ():
            if name in cls.model_fields and lower_case(role) not in list(Role):
                raise ValueError(f"move `{name}` to the top of the file, above the first heading")
        return labels

    @model_validator(mode="after")
    def _a_cancer_model_has_sites(self) -> Self:
        if not self.sites and any(role != Role.ANATOMY for role in self.labels.values()):
            raise ValueError(
                "sites: a model with a primary or node label runs only on a known cancer; list "
                f"the sites that it is for, from {', '.join(Site)}"
            )
        return self
