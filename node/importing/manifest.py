"""An imported model's manifest: a TOML file that says what the model's own files cannot."""

import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from node.config.manifest import OutlinesManifest, Sites, SourceManifest, Title, one_line
from node.config.sections import ConfigSection, File


def _existing(path: Path) -> Path:
    if not path.exists():
        raise ValueError(
            f"{path} does not exist; a relative path starts from the manifest's folder"
        )
    return path


def axis_codes(text: str) -> str:
    codes = re.sub(r"[\s,+()']", "", text.upper())
    if len(codes) != 3 or not all(set(pair) & set(codes) for pair in ("LR", "PA", "IS")):
        raise ValueError(
            f"{text!r} is not an orientation; write three letters, one each of L or R, P or A, "
            'and I or S, such as "LPS"'
        )
    return codes


AxisCodes = Annotated[str, AfterValidator(axis_codes)]


class ImportManifest(SourceManifest):
    """The keys that every imported model may have."""

    performance: Annotated[str, one_line(300)] = ""
    """As its makers state it. Reports quote it."""


class SampleSection(ConfigSection):
    """[sample]: a CT, and the label map that the model's own software gives for it."""

    ct: Annotated[File, AfterValidator(_existing)]
    expected: Annotated[File, AfterValidator(_existing)]
    least_dice: Annotated[float, Field(ge=0.5, le=1)] = 0.95


class SegmenterManifest(OutlinesManifest, ImportManifest):
    """If `labels` is left out, the error that follows the conversion lists the model's names."""

    title: Title
    sites: Sites
    orientation: AxisCodes | None = None
    sample: SampleSection | None = None

    @model_validator(mode="after")
    def _a_cancer_model_has_sites(self) -> Self:
        self.require_sites_for_a_cancer(self.sites)
        return self
