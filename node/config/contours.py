"""The section of the configuration file that gives ROI names their roles."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from node.config.dicom import ONE_OR_MORE
from node.config.sections import ConfigSection


def _pattern(written: str) -> str:
    pattern = " ".join(written.split())
    if not 0 < len(pattern) <= 64 or not pattern.isprintable():
        raise ValueError("a pattern must have 1 to 64 printable characters, as an ROI name does")
    return pattern


Patterns = Annotated[list[Annotated[str, AfterValidator(_pattern)]], ONE_OR_MORE]


class ContoursSection(ConfigSection):
    """[contours]: the ROI names of each role. In a pattern, * is any text."""

    primary: Patterns = Field(default_factory=list)
    node: Patterns = Field(default_factory=list)
    anatomy: Patterns = Field(default_factory=list)
    ignore: Patterns = Field(default_factory=list)
    use_defaults: bool = True

    @model_validator(mode="after")
    def _each_pattern_has_one_role(self) -> Self:
        lists = (self.primary, self.node, self.anatomy, self.ignore)
        patterns = [each for own in lists for each in {pattern.casefold() for pattern in own}]
        if repeated := [each for each in patterns if patterns.count(each) > 1]:
            raise ValueError(f"{repeated[0]!r} is in two of the lists; remove it from one")
        return self
