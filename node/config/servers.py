"""The URLs of PostgreSQL and RabbitMQ. A URL may hold a password, so it is never quoted whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import SplitResult, unquote, urlsplit

from pydantic import Field, SecretStr, model_validator

from models.errors import HyoidError
from node.config.sections import ConfigSection, File, read_secret

SCHEMES = {"ledger": ("postgresql", "postgres"), "broker": ("amqp", "amqps")}
EXTRA = ("psycopg", "celery", "kombu", "amqp")


@dataclass(frozen=True, repr=False)
class ServerAddress:
    """A checked URL of the database or the broker. `str` gives it without the login."""

    key: str
    """The prefix of its settings: `ledger` for the database, or `broker`."""
    url: SplitResult
    password_file: Path | None

    @classmethod
    def of(cls, key: str, url: SecretStr, password_file: Path | None) -> Self:
        schemes = SCHEMES[key]
        form = f"{key}_url must be like {schemes[0]}://USER@HOST:PORT/NAME"
        try:
            parts = urlsplit(url.get_secret_value().strip())
            is_whole = parts.scheme in schemes and parts.hostname and parts.port != 0
        except ValueError:
            is_whole = False
        # A later @ means that a part of the password would be mistaken for the host.
        if not is_whole or "@" in parts.path + parts.query or parts.fragment:
            raise ValueError(f"{form}, with any / ? # or @ in a password written as %XX")
        if key == "ledger" and not parts.path.strip("/"):
            raise ValueError(f"{form}: it names no database")
        if key == "broker" and parts.query:
            raise ValueError(f"{form}, with no options after it")
        if parts.password and password_file:
            raise ValueError(f"{key}_url holds a password; remove it or {key}_password_file")
        return cls(key, parts, password_file)

    def __str__(self) -> str:
        return f"{self.url.scheme}://{self.url.netloc.rpartition('@')[2]}{self.url.path}"

    @property
    def user(self) -> str | None:
        return unquote(self.url.username) if self.url.username else None

    def password(self) -> str | None:
        if self.password_file is None:
            return unquote(self.url.password) if self.url.password else None
        return read_secret(self.password_file, f"node.{self.key}_password_file")


class ServerSettings(ConfigSection):
    """The keys of [node] that spread a node over several machines."""

    ledger_url: SecretStr | None = None
    ledger_password_file: File | None = None
    broker_url: SecretStr | None = None
    broker_password_file: File | None = None
    broker_ca_file: File | None = None
    lease_seconds: Annotated[float, Field(ge=5, le=3600)] = 30

    @property
    def database(self) -> ServerAddress | None:
        url = self.ledger_url
        return None if url is None else ServerAddress.of("ledger", url, self.ledger_password_file)

    @property
    def broker(self) -> ServerAddress | None:
        url = self.broker_url
        return None if url is None else ServerAddress.of("broker", url, self.broker_password_file)

    @model_validator(mode="after")
    def _servers_go_together(self) -> Self:
        database, broker = self.database, self.broker
        if broker and not database:
            raise ValueError("broker_url needs a ledger_url: workers cannot share SQLite")
        if self.ledger_password_file and not database:
            raise ValueError("ledger_password_file needs a ledger_url")
        if self.broker_password_file and not (broker and broker.user):
            raise ValueError("broker_password_file needs a broker_url with a user")
        if self.broker_ca_file and not (broker and broker.url.scheme == "amqps"):
            raise ValueError("broker_ca_file needs a broker_url that begins with amqps")
        return self


@contextmanager
def needing_the_extra(key: str) -> Iterator[None]:
    """Explains how to install the `cluster` extra if an import in this block needs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in EXTRA:
            raise
        raise HyoidError(
            f"node.{key}_url needs {error.name}, which is not installed. Install Hyoid again with "
            "its extra: `pip install '.[cluster]'` in its source folder."
        ) from None
