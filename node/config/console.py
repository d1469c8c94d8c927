"""The [console] section of the configuration file."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from node.config.sections import ConfigSection, File, Host, Port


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
