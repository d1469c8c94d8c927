"""The [fhir] section of the configuration file."""

from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, HttpUrl, model_validator

from handlers.clinical.chart import Therapy
from handlers.clinical.measures import ChartField, Measure
from handlers.clinical.sites import Site
from node.config.sections import ConfigSection, File, is_loopback

BIOPSY, UNRELATED = "biopsy", "unrelated"
STAGE_MEANINGS = {
    f"{kind} {part}": (part, kind == "pathologic")
    for kind in ("clinical", "pathologic")
    for part in ("t", "n", "m", "stage")
}
MEANINGS = (*Site, *STAGE_MEANINGS, *Measure, *ChartField, *Therapy, BIOPSY, UNRELATED)
NEEDED_BY = {
    "smart": ("client_id",),
    "bearer": ("token_file",),
    "basic": ("user", "password_file"),
}
OPTIONAL_FOR_SMART = ("private_key", "key_id", "token_url", "scopes")


def _meaning(text: str) -> str:
    known = {each.replace("_", " "): str(each) for each in MEANINGS}
    if (plain := " ".join(text.lower().replace("_", " ").split())) not in known:
        raise ValueError(f"{text!r} is not one of {', '.join(MEANINGS)}")
    return known[plain]


def origin_of(url: object) -> str:
    """The scheme, host and port of a URL."""
    parts = urlsplit(str(url).lower())
    default = {"http": ":80", "https": ":443"}.get(parts.scheme, "")
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2].removesuffix(default)}"


def _encrypted_origin(text: str) -> str:
    url = urlsplit(text)
    if not url.hostname or not (url.scheme == "https" or is_loopback(url.hostname)):
        raise ValueError(f"{text!r} is not an https address, such as https://files.example.org")
    return origin_of(text)


Text = Annotated[str, Field(min_length=1)]


class Login(ConfigSection):
    """[fhir.login]: how the node logs in to the EHR."""

    method: Annotated[
        Literal["smart", "bearer", "basic"], BeforeValidator(lambda m: str(m).lower())
    ]
    client_id: Text | None = None
    private_key: File | None = None
    key_id: Text | None = None
    token_url: HttpUrl | None = None
    scopes: list[Text] | None = None
    token_file: File | None = None
    user: Text | None = None
    password_file: File | None = None

    @model_validator(mode="after")
    def _fits_the_method(self) -> Self:
        needed, given = NEEDED_BY[self.method], self.model_fields_set - {"method"}
        if missing := [key for key in needed if key not in given]:
            raise ValueError(f"the {self.method} method needs {' and '.join(missing)}")
        if spare := given - {*needed, *(OPTIONAL_FOR_SMART if self.method == "smart" else ())}:
            raise ValueError(f"the {self.method} method takes no {' or '.join(sorted(spare))}")
        return self


class LocalCode(ConfigSection):
    """[[fhir.codes]]: what one of the hospital's own codes means."""

    system: Text
    code: Text
    means: Annotated[str, AfterValidator(_meaning)] | None = None
    answer: Text | None = None

    @model_validator(mode="after")
    def _says_one_thing(self) -> Self:
        if (self.means is None) == (self.answer is None):
            raise ValueError("give either means or answer")
        return self


class FhirSection(ConfigSection):
    """[fhir]: the EHR's address, and the limits on reading a chart."""

    base_url: HttpUrl
    identifier_system: Text
    issuers: dict[str, Text] = Field(default_factory=dict)
    login: Login | None = None
    ca_file: File | None = None
    client_certificate: File | None = None
    client_key: File | None = None
    timeout_seconds: Annotated[float, Field(gt=0, le=600)] = 10
    retry_seconds: Annotated[float, Field(ge=0, le=86400)] = 60
    wait_days: Annotated[float, Field(ge=0, le=365)] = 45
    max_pages: Annotated[int, Field(ge=1, le=10_000)] = 1000
    max_megabytes: Annotated[int, Field(ge=1, le=1024)] = 32
    export_origins: list[Annotated[str, AfterValidator(_encrypted_origin)]] = Field(
        default_factory=list
    )
    codes: list[LocalCode] = Field(default_factory=list)

    @model_validator(mode="after")
    def _keeps_secrets(self) -> Self:
        is_plain = self.base_url.scheme != "https"
        if self.login and is_plain and not is_loopback(self.base_url.host or ""):
            raise ValueError("the login would cross the network unencrypted; use an https base_url")
        if self.client_certificate and is_plain:
            raise ValueError("client_certificate needs an https base_url")
        if self.client_key and not self.client_certificate:
            raise ValueError("client_key needs its client_certificate")
        return self
