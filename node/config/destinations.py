"""The section of the configuration file for a system that gets results."""

from enum import StrEnum
from typing import Annotated, Self

from pydantic import BeforeValidator, HttpUrl, StrictBool, model_validator

from node.config.dicom import AeTitle, Name
from node.config.sections import ConfigSection, File, Host, Port, is_loopback, lower_case


class DestinationProtocol(StrEnum):
    """How results are sent. DICOM is C-STORE, or STOW-RS for a destination with a `url`."""

    DICOM = "dicom"
    HL7 = "hl7"
    FHIR = "fhir"


FETCHED = "(fetched, and not routed)"
"""In place of the called AE title, which it is too long to be, for a study of `hyoid fetch`."""
FOR_ALL = ("name", "protocol", "research", "prognosis")
LOGIN_KEYS = ("token_file", "user", "password_file", "ca_file")
DIMSE_KEYS = ("ae_title", "host", "port")
NEEDED_AND_OPTIONAL = {
    DestinationProtocol.HL7: (("host", "port"), ("tls", "ca_file", "application", "facility")),
    DestinationProtocol.FHIR: (("url",), (*LOGIN_KEYS, "identifier_system")),
}


class Destination(ConfigSection):
    """[[destinations]]: a PACS, an HL7 interface or a FHIR server that gets results."""

    name: Name
    protocol: Annotated[DestinationProtocol, BeforeValidator(lower_case)] = (
        DestinationProtocol.DICOM
    )
    ae_title: AeTitle = ""
    host: Host = ""
    port: Port = 0
    tls: StrictBool | None = None
    commitment: StrictBool = False
    url: HttpUrl | None = None
    token_file: File | None = None
    user: Name | None = None
    password_file: File | None = None
    ca_file: File | None = None
    query: StrictBool = True
    research: StrictBool = False
    prognosis: StrictBool = False
    segmentation: StrictBool | None = None
    """If it is left out, models' outlines are sent as SEG, and the rough anatomy is not."""
    rtstruct: StrictBool = False
    application: Name | None = None
    facility: Name | None = None
    identifier_system: str | None = None

    @property
    def is_pacs(self) -> bool:
        return self.protocol == DestinationProtocol.DICOM

    @property
    def gets_segmentations(self) -> bool:
        return self.segmentation is not False

    @property
    def as_a_fetch(self) -> str:
        """In place of the sender's AE title, which it is too long to be."""
        return f"{self.name[:48]}, by hyoid fetch"

    @property
    def address(self) -> str:
        if self.url:
            return str(self.url)
        return f"{self.ae_title} at {self.host}:{self.port}".removeprefix(" at ")

    @model_validator(mode="after")
    def _has_the_keys_of_its_protocol(self) -> Self:
        given = self.model_fields_set
        if not self.is_pacs:
            needed, optional = NEEDED_AND_OPTIONAL[self.protocol]
            kind = f'a destination with protocol = "{self.protocol}"'
            if missing := [key for key in needed if key not in given]:
                raise ValueError(f"{kind} needs {' and '.join(missing)}")
            if spare := sorted(given - {*FOR_ALL, *needed, *optional}):
                raise ValueError(f"{kind} takes no {' or '.join(spare)}")
        elif spare := [e for e in ("application", "facility", "identifier_system") if e in given]:
            raise ValueError(f'{spare[0]} needs protocol = "hl7" or "fhir"')
        elif self.url is None:
            if spare := [key for key in LOGIN_KEYS if key in given]:
                raise ValueError(f"{spare[0]} applies only to a destination with a url")
            if missing := [key for key in DIMSE_KEYS if key not in given]:
                raise ValueError(f"{' and '.join(missing)} is missing; add it, or give a url")
        elif spare := [key for key in (*DIMSE_KEYS, "tls", "commitment") if key in given]:
            raise ValueError(f"a destination with a url takes no {' or '.join(spare)}")
        return self

    @model_validator(mode="after")
    def _keeps_its_login_secret(self) -> Self:
        if (url := self.url) is None:
            if self.ca_file and self.tls is False:
                raise ValueError("ca_file is for TLS, so remove it or tls = false")
            return self
        if url.username or url.query or url.fragment:
            root = "DICOMweb root" if self.is_pacs else "FHIR base"
            raise ValueError(f"url must be only the {root}; give a login as user or token_file")
        if bool(self.user) != bool(self.password_file) or (self.user and self.token_file):
            raise ValueError("log in with token_file, or with user and password_file")
        is_exposed = url.scheme != "https" and not is_loopback(url.host or "")
        if is_exposed and (self.user or self.token_file):
            raise ValueError("the login would cross the network unencrypted; use an https url")
        return self
