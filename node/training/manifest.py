"""The manifest of `hyoid train segmentation`, which says what a cohort's masks cannot."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from handlers.kinds.common.contoured import StatedPurpose
from models.errors import HyoidError
from models.segmenter.settings import Label, Role
from node.config.manifest import OutlinesManifest, Sites, Title, under_own_names
from node.config.toml_files import read_toml, validated


class TrainingManifest(OutlinesManifest):
    """Every key may be left out."""

    title: Title | None = None
    sites: Sites | None = None
    numbers: dict[str, Annotated[int, Field(ge=1)]] = Field(default_factory=dict)
    """Each structure's value in the cohort's label maps, if it has any."""

    @model_validator(mode="after")
    def _a_cancer_model_has_sites(self) -> Self:
        self.require_sites_for_a_cancer(self.sites or ())
        return self


def stated_purpose(
    table: Path, structures: Mapping[str, Role | None], path: Path | None
) -> StatedPurpose:
    """`structures` are the cohort's, each with its role if the cohort gives one."""
    if not structures:
        raise HyoidError(
            f"{table} has no mask column. Give a column for each structure, such as mask_mandible."
        )
    manifest = TrainingManifest()
    if path:
        written = read_toml(path, "Give --manifest the TOML file that describes the model.")
        manifest = validated(TrainingManifest, written, path)
    roles = under_own_names(manifest.labels, structures, "cohort")
    numbers = under_own_names(manifest.numbers, structures, "cohort")
    labels = [
        Label(
            name=name,
            role=roles.get(name) or own or Role.ANATOMY,
            numbers=(numbers[name],) if name in numbers else (),
        )
        for name, own in structures.items()
    ]
    # In this order, the model's label maps get the numbers of a cohort that counts from 1.
    labels.sort(key=lambda label: (not label.numbers, label.numbers))
    stated = manifest.model_dump(exclude={"labels", "numbers"})
    return StatedPurpose(labels, listed=set(roles), **stated)
