"""The [console] section of the configuration file."""

from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from node.config.dicom import ONE_OR_MORE
from node.config.sections import ConfigSection, File, Host, Port, is_loopback, lower_case


def _issuer(text: str) -> str:
    url = urlsplit(text := text.strip().removesuffix("/.well-known/openid-configuration"))
    is_local = url.scheme == "http" and is_loopback(url.hostname or "")
    if not (url.hostname and (url.scheme == "https" or is_local)) or url.username or url.query:
        raise ValueError("must be an https address, such as https://login.example.org/hospital")
    return text


Text = Annotated[str, AfterValidator(str.strip), Field(min_length=1)]
Texts = Annotated[list[Text], ONE_OR_MORE]


class GroupsSection(ConfigSection):
    """[console.oidc.groups]: the provider's groups that give each role."""

    viewer: Texts = Field(default_factory=list)
    clinician: Texts = Field(default_factory=list)
    administrator: Texts = Field(default_factory=list)
    survival: Texts = Field(default_factory=list)
    """It adds to one of the other roles, and alone lets nobody in."""

    @model_validator(mode="after")
    def _lets_somebody_in(self) -> Self:
        if not (self.viewer or self.clinician or self.administrator):
            raise ValueError("name a group for viewer, clinician or administrator")
        return self


class OidcSection(ConfigSection):
    """[console.oidc]: logging in through the hospital's OpenID Connect provider."""

    issuer: Annotated[str, AfterValidator(_issuer)]
    client_id: Text
    client_secret_file: File | None = None
    ca_file: File | None = None
    scopes: Texts = Field(default_factory=lambda: ["profile"])
    groups_claim: Text = "groups"
    name_claim: Text = "preferred_username"
    emergency_login: Annotated[Text, BeforeValidator(lower_case)] = "admin"
    """The one login with a password that still works."""
    groups: GroupsSection


class ConsoleSection(ConfigSection):
    """[console]: the address, HTTPS certificate and session lengths of the web console."""

    host: Host = "127.0.0.1"
    port: Port = 8642
    certificate: File | None = None
    private_key: File | None = None
    names: list[Host] = Field(default_factory=list)
    behind_proxy: bool = False
    idle_minutes: Annotated[float, Field(ge=1, le=1440)] = 30
    session_hours: Annotated[float, Field(ge=1, le=168)] = 12
    oidc: OidcSection | None = None

    @property
    def url(self) -> str:
        host = self.host
        if host in ("0.0.0.0", "::"):
            host = self.names[0] if self.certificate and self.names else "localhost"
        host = f"[{host}]" if ":" in host else host
        return f"{'https' if self.certificate else 'http'}://{host}:{self.port}/"

    @model_validator(mode="after")
    def _key_has_its_certificate(self) -> Self:
        if self.private_key and not self.certificate:
            raise ValueError("private_key is given without its certificate; add certificate")
        return self
