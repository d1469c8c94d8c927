"""The node's one configuration file."""

import difflib
import ipaddress
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StrictBool,
    ValidationError,
    model_validator,
)

from handlers.contract.sites import Site
from models.errors import HyoidError
from node.fhir.settings import FhirSection
from node.sections import Section

LOGIN_KEY = "fhir-login.pem"


def _ae_title(text: str) -> str:
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", text.strip()):
        raise ValueError("must be 1 to 16 ASCII characters, with no backslash")
    return text.strip()


def _host(text: str) -> str:
    text = text.strip()
    if not re.fullmatch(r"(?=.*[A-Za-z])[\w-]{1,63}(\.[\w-]{1,63})*", text, re.ASCII):
        try:
            ipaddress.ip_address(text)
        except ValueError:
            raise ValueError(f"{text!r} must be an IP address or a host name") from None
    return text


def _host_or_range(text: str) -> str:
    return str(ipaddress.ip_network(text.strip())) if "/" in text else _host(text)


def _site(value: object) -> Site:
    try:
        return Site.parse(str(value))
    except HyoidError as error:
        raise ValueError(str(error)) from None


AeTitle = Annotated[str, AfterValidator(_ae_title)]
Host = Annotated[str, AfterValidator(_host)]
Hosts = Annotated[
    list[Annotated[str, AfterValidator(_host_or_range)]],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    Field(min_length=1),
]
Port = Annotated[int, Field(ge=1, le=65535)]


class NodeSection(Section):
    ae_title: AeTitle = "HYOID"
    host: Host = "127.0.0.1"
    port: Port = 11112
    data_dir: Path = Path("data")
    keys_dir: Path = Path("keys")
    quiet_seconds: Annotated[float, Field(ge=0, le=86400)] = 30


class Source(Section):
    ae_title: AeTitle
    host: Hosts


class Destination(Section):
    name: Annotated[str, Field(min_length=1, max_length=64)]
    ae_title: AeTitle
    host: Host
    port: Port
    research: StrictBool = False
    prognosis: StrictBool = False


class IndicationRoute(Section):
    called_ae_title: AeTitle
    site: Annotated[Site | None, BeforeValidator(_site)] = None
    nasal_endoscopy: StrictBool = False

    @model_validator(mode="after")
    def _states_something(self) -> Self:
        if self.site is None and not self.nasal_endoscopy:
            raise ValueError("add a site, or nasal_endoscopy = true")
        return self


class ConsoleSection(Section):
    port: Port = 8642


class Config(Section):
    node: NodeSection = Field(default_factory=NodeSection)
    sources: list[Source] = Field(default_factory=list)
    destinations: list[Destination] = Field(default_factory=list)
    indications: list[IndicationRoute] = Field(default_factory=list)
    fhir: FhirSection | None = None
    console: ConsoleSection = ConsoleSection()

    @property
    def called_ae_titles(self) -> list[str]:
        return [self.node.ae_title, *(route.called_ae_title for route in self.indications)]

    @model_validator(mode="after")
    def _names_are_unique(self) -> Self:
        for key, names in (
            ("destinations.name", [each.name for each in self.destinations]),
            ("indications.called_ae_title", [each.called_ae_title for each in self.indications]),
        ):
            if repeated := {name for name in names if names.count(name) > 1}:
                raise ValueError(f"{key}: {repeated.pop()!r} is there twice; change or remove one")
        return self


def load_config(path: Path) -> Config:
    try:
        written = tomllib.loads(path.read_text("utf-8-sig"))
        config = Config.model_validate(written, context=path.parent)
    except OSError as error:
        raise HyoidError(
            f"{path}: {error.strerror}. Give --config the hyoid.toml that `hyoid init DIR` writes."
        ) from error
    except UnicodeDecodeError as error:
        raise HyoidError(f"{path} is not UTF-8 text: save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise HyoidError(f"{path} is not valid TOML: {error}") from error
    except ValidationError as error:
        faults = "".join(f"\n  {_explain(fault)}" for fault in error.errors())
        raise HyoidError(f"{path} needs correcting:{faults}") from error
    node = config.node
    node.data_dir, node.keys_dir = (
        (path.parent / folder.expanduser()).resolve() for folder in (node.data_dir, node.keys_dir)
    )
    if node.keys_dir.is_relative_to(node.data_dir):
        raise HyoidError(
            f"{path}: node.keys_dir is inside node.data_dir, so a copy of the data would carry "
            "its key. Give each a folder of its own."
        )
    if config.fhir and (login := config.fhir.login) and login.method == "smart":
        login.private_key = login.private_key or node.keys_dir / LOGIN_KEY
    return config


def _explain(fault: Mapping[str, Any]) -> str:
    place = fault["loc"]
    key = "".join(f"[{p + 1}]" if isinstance(p, int) else f".{p}" for p in place).lstrip(".")
    match fault["type"]:
        case "missing":
            return f"{key}: is missing; add it"
        case "extra_forbidden":
            known = _keys_beside(place)
            if close := difflib.get_close_matches(place[-1].lower(), known, 1):
                return f"{key}: is not a setting; did you mean {close[0]}?"
            if homes := [
                name for name in Config.model_fields if place[-1] in _keys_beside((name, ""))
            ]:
                return f"{key}: belongs under the heading of {' or '.join(homes)}"
            return f"{key}: is not a setting; those allowed here are {', '.join(known)}"
        case "list_type" if len(place) == 1 or place == ("fhir", "codes"):
            return f"{key}: write the heading with double brackets, [[{key}]]"
        case "model_type" if len(place) == 1:
            return f"{key}: write it as a section with single brackets, [{key}]"
        case "value_error":
            return ": ".join(filter(None, (key, str(fault["ctx"]["error"]))))
        case _:
            return f"{key}: {fault['msg'].removeprefix('Input ')}, not {fault['input']!r}"


def _keys_beside(place: tuple[str | int, ...]) -> list[str]:
    section: Any = Config
    for name in place[:-1]:
        if isinstance(name, str):
            annotation = section.model_fields[name].annotation
            section = (get_args(annotation) or (annotation,))[0]
    return list(section.model_fields)
