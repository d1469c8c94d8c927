"""The manifest of a classifier: which of Hyoid's questions it answers, and what it reads."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from handlers.catalogue import TASKS
from handlers.clinical.sites import Site
from handlers.contract.task import Target, Task
from handlers.geometry.images import Modality
from models.classifier.imported import OutputForm
from models.classifier.imported_input import InputForm
from node.cohort.classifier_table import LONGEST_NAME
from node.config.manifest import Sites, one_line, unknown_word
from node.config.sections import ConfigSection, lower_case
from node.importing.manifest import ImportManifest, axis_codes

MOST_CLASSES, MOST_VOXELS = 50, 2**25
QUESTIONS = {name: task for name, task in TASKS.items() if task.kind == "classifier"}

_OF_A_CT = {"field_mm", "window_hu"}
_KEYS_OF = {
    InputForm.BLOCK: {*_OF_A_CT, "slices", "slice_mm", "orientation"},
    InputForm.SLICES: {*_OF_A_CT, "slices", "slice_mm", "orientation", "pooling"},
    InputForm.COLLAGE: _OF_A_CT,
    InputForm.PHOTOS: {"bgr"},
}
"""The keys of [input] that only some forms have."""
_OPTIONAL = {"window_hu", "slice_mm", "bgr"}


def _question(name: str) -> str:
    if name not in QUESTIONS:
        raise unknown_word(name, "one of Hyoid's questions", QUESTIONS)
    return name


def _as_list(given: Any) -> Any:
    return given if isinstance(given, list) else [given]


def _as_pairs(given: Any) -> Any:
    return given if all(isinstance(each, list) for each in _as_list(given)) else [given]


def _rising(window: tuple[float, float]) -> tuple[float, float]:
    if window[0] >= window[1]:
        raise ValueError("give the lowest and then the highest HU, such as [-160, 240]")
    return window


Lower = BeforeValidator(lower_case)
Name = Annotated[str, one_line(LONGEST_NAME), Field(min_length=1)]
Window = Annotated[tuple[float, float], AfterValidator(_rising)]


class InputSection(ConfigSection):
    """[input]: how the images were cut and scaled when the model was trained."""

    form: Annotated[InputForm, Lower]
    pixels: Annotated[int, Field(ge=16, le=1024)]
    field_mm: Annotated[float, Field(ge=20, le=500)] = 0
    slices: Annotated[int, Field(ge=2, le=256)] = 1
    slice_mm: Annotated[float, Field(ge=0.3, le=10)] = 0
    orientation: str | None = None
    pooling: Annotated[Literal["mean", "highest"], Lower] = "mean"
    window_hu: Annotated[tuple[Window, ...], BeforeValidator(_as_pairs)] = ()
    standardise: bool = False
    mean: Annotated[tuple[float, ...], BeforeValidator(_as_list)] = (0,)
    std: Annotated[tuple[Annotated[float, Field(gt=0)], ...], BeforeValidator(_as_list)] = (1,)
    channels_last: bool = False
    bgr: bool = False

    @model_validator(mode="after")
    def _fits_its_form(self) -> Self:
        given, own = self.model_fields_set, _KEYS_OF[self.form]
        if missing := own - _OPTIONAL - given:
            raise ValueError(f'form = "{self.form}" also needs {", ".join(sorted(missing))}')
        if foreign := given & set().union(*_KEYS_OF.values()) - own:
            raise ValueError(f'form = "{self.form}" has no {", ".join(sorted(foreign))}; remove it')
        if not (self.window_hu or self.standardise or {"mean", "std"} <= given):
            ways = "" if self.form == InputForm.PHOTOS else "window_hu, with "
            raise ValueError(
                f"say how the images were scaled, with {ways}standardise = true, or with mean and "
                "std; if they were not, write mean = 0 and std = 1"
            )
        if self.form == InputForm.COLLAGE and self.pixels % 2:
            raise ValueError("a collage is two views wide, so pixels must be even")
        if self.pixels**2 * self.slices > MOST_VOXELS:
            raise ValueError(f"pixels x pixels x slices may be at most {MOST_VOXELS:,}")
        if self.orientation is not None:
            is_block = self.form == InputForm.BLOCK
            self.orientation = (axis_codes if is_block else _slice_codes)(self.orientation)
        return self


def _slice_codes(text: str) -> str:
    if not re.fullmatch("[LR][PA]|[PA][LR]", codes := text.strip().upper()):
        raise ValueError(
            f"{text!r} is not the orientation of a slice; write two letters, one each of L or R "
            'and P or A, such as "PL" for the rows and columns of a DICOM image'
        )
    return codes


class ClassifierManifest(ImportManifest):
    """It ties an ONNX file to a question, whose criteria and views it then has."""

    question: Annotated[str, Lower, AfterValidator(_question)]
    target: Name | None = None
    classes: Annotated[tuple[Name, ...], Field(min_length=2, max_length=MOST_CLASSES)]
    """In the order of the network's outputs."""
    output: Annotated[OutputForm, Lower]
    sites: Sites = ()
    contrast: bool = False
    ajcc_edition: Annotated[int, Field(ge=4, le=9)] | None = None
    input: InputSection

    @property
    def task(self) -> Task:
        return QUESTIONS[self.question]

    @property
    def predicted(self) -> Target:
        return self.task.target(self.target, self.classes)

    @property
    def served_sites(self) -> tuple[Site, ...]:
        return self.sites or self.task.sites

    @property
    def class_of_each_output(self) -> list[str]:
        """As Hyoid spells them."""
        return [self.predicted.class_of(each) or "" for each in self.classes]

    @model_validator(mode="after")
    def _target_and_classes_agree(self) -> Self:
        target, likely = self.predicted, self.task.target(None, self.classes)
        if target.is_free and not self.target:
            raise ValueError('target: is missing; say what it predicts, such as "T category"')
        if not likely.is_free and (self.target or likely.name).lower() != likely.name.lower():
            raise ValueError(f'target: these classes are of "{likely.name}"; write that')
        for written in self.classes:
            if target.class_of(written) is None:
                known = f"; use {', '.join(target.spellings)}" if target.spellings else ""
                raise ValueError(f"classes: {written!r} is not a class of {target.name}{known}")
        is_repeated = len({each.casefold() for each in self.classes}) < len(self.classes)
        if is_repeated or len(set(self.class_of_each_output)) < 2:
            raise ValueError("classes: name each once, and at least two that differ")
        if self.input.pooling == "highest" and target.positive not in self.class_of_each_output:
            raise ValueError(
                f'input.pooling: {target.name} has no class that must not be missed; use "mean"'
            )
        return self

    @model_validator(mode="after")
    def _fits_its_question(self) -> Self:
        task = self.task
        if task.learns_sites and not self.sites:
            raise ValueError(
                f"sites: list the known cancers that it is for, from {', '.join(Site)}"
            )
        if not task.learns_sites and set(self.sites) - set(task.sites):
            raise ValueError(f"sites: {task.name} has fixed sites; leave this key out")
        if task.modality == Modality.ENDOSCOPY:
            forms = [InputForm.PHOTOS]
            if self.contrast:
                raise ValueError("contrast: is only for a model that reads a CT; remove it")
        else:
            forms = (
                [InputForm.COLLAGE] if task.reads_collages else [InputForm.BLOCK, InputForm.SLICES]
            )
        if self.input.form not in forms:
            named = " or ".join(f'"{each}"' for each in forms)
            raise ValueError(f"input.form: for {task.name} it must be {named}")
        return self
