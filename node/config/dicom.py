"""The sections of the configuration file for DICOM senders and routes."""

import ipaddress
import re
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, model_validator

from handlers.clinical.sites import Site
from models.errors import HyoidError
from node.config.sections import ConfigSection, File, Port, valid_host


def _ae_title(text: str) -> str:
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", text.strip()):
        raise ValueError("must be 1 to 16 ASCII characters, with no backslash")
    return text.strip()


def _host_or_range(text: str) -> str:
    return str(ipaddress.ip_network(text.strip())) if "/" in text else valid_host(text)


def _site(value: object) -> Site:
    try:
        return Site.parse(str(value))
    except HyoidError as error:
        raise ValueError(str(error)) from None


def _handler(name: str) -> str:
    # Imported here because it is slow to load, and few nodes route by handler.
    from handlers.catalogue import ALL_TASKS
    from handlers.contract.task import Output

    tasks = sorted(ALL_TASKS.values(), key=lambda each: not each.is_reported_without_model)
    known = [each.name for each in tasks if each.output != Output.ANATOMY]
    if (plain := name.strip().lower()) not in known:
        raise ValueError(f"{name!r} is not one of {', '.join(known)}")
    return plain


AeTitle = Annotated[str, AfterValidator(_ae_title)]
Name = Annotated[str, Field(min_length=1, max_length=64)]
ONE_OR_MORE = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Hosts = Annotated[
    list[Annotated[str, AfterValidator(_host_or_range)]], ONE_OR_MORE, Field(min_length=1)
]
Handlers = Annotated[
    list[Annotated[str, AfterValidator(_handler)]], ONE_OR_MORE, Field(min_length=1)
]


class TlsSection(ConfigSection):
    """[tls]: the node's certificate, the authorities that it trusts, and its TLS port."""

    certificate: File
    private_key: File | None = None
    ca_file: File
    port: Port = 2762


class Source(ConfigSection):
    """[[sources]]: a system that may send images to the node."""

    ae_title: AeTitle
    host: Hosts
    tls: StrictBool | None = None
    """If it is left out, `Config` sets it to true when the file has a [tls] section."""
    archive: Name | None = None
    """The name of the destination that is this sender's own PACS."""


class IndicationRoute(ConfigSection):
    """[[indications]]: an AE title by which a sender states the indication of a study."""

    called_ae_title: AeTitle
    site: Annotated[Site | None, BeforeValidator(_site)] = None
    nasal_endoscopy: StrictBool = False

    @model_validator(mode="after")
    def _states_something(self) -> Self:
        if self.site is None and not self.nasal_endoscopy:
            raise ValueError("add a site, or nasal_endoscopy = true")
        return self


class Route(ConfigSection):
    """[[routes]]: which handlers run on a study, and where results go. A missing key means all."""

    sender: AeTitle | None = None
    called_ae_title: AeTitle | None = None
    handlers: Handlers | None = None
    destinations: Annotated[list[Name], ONE_OR_MORE, Field(min_length=1)] | None = None
    back_to_sender: StrictBool = False

    def matches(self, sender: str, called_ae_title: str) -> bool:
        return self.sender in (None, sender) and self.called_ae_title in (None, called_ae_title)
