"""What all sections of the configuration file share."""

import ipaddress
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    return ((info.context or Path()) / path.expanduser()).resolve()


File = Annotated[Path, AfterValidator(_beside_the_file)]
"""Relative to the folder that is given as the context of validation."""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_network(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"
