"""What all sections of the configuration file share."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    SerializationInfo,
    ValidationInfo,
)

from models.errors import HyoidError


class ConfigSection(BaseModel):
    """The base of all sections. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    return ((info.context or Path()) / path.expanduser()).resolve()


def lower_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def valid_host(text: str) -> str:
    text = text.strip()
    if not re.fullmatch(r"(?=.*[A-Za-z])[\w-]{1,63}(\.[\w-]{1,63})*", text, re.ASCII):
        try:
            ipaddress.ip_address(text)
        except ValueError:
            raise ValueError(f"{text!r} must be an IP address or a host name") from None
    return text


def _as_text(path: Path, info: SerializationInfo) -> str:
    return "a file" if info.context == WITHOUT_PATHS else str(path)


WITHOUT_PATHS = {"paths": False}
"""Give this as the context of a dump to leave out file paths, which differ between machines."""
File = Annotated[
    Path, AfterValidator(_beside_the_file), PlainSerializer(_as_text, when_used="json")
]
"""A path. A relative one starts from the folder that is given as the validation context."""
Host = Annotated[str, AfterValidator(valid_host)]
Port = Annotated[int, Field(ge=1, le=65535)]


def read_secret(path: Path, setting: str, fault: type[HyoidError] = HyoidError) -> str:
    """Reads a secret from a file. An error omits the path, which may be the secret by mistake."""
    try:
        return path.read_text("utf-8-sig").rstrip("\r\n")
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        raise fault(f"{setting} cannot be read: {cause}") from None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_network(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def plain_address(address: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    """Parses an address, and turns ::ffff:a.b.c.d (IPv4 seen on an IPv6 port) into a.b.c.d."""
    parsed = ipaddress.ip_address(address)
    return getattr(parsed, "ipv4_mapped", None) or parsed
