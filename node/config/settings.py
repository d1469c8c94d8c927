"""Reads and checks the node's configuration file, hyoid.toml."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from models.errors import HyoidError
from node.base.limits import MAX_FILE_BYTES, MAX_STUDY_INSTANCES
from node.config.console import ConsoleSection
from node.config.contours import ContoursSection
from node.config.destinations import Destination
from node.config.dicom import AeTitle, IndicationRoute, Route, Source, TlsSection
from node.config.fhir import FhirSection
from node.config.report import ReportSection
from node.config.sections import ConfigSection, Host, Port
from node.config.servers import ServerSettings
from node.config.toml_files import read_toml, validated

LOGIN_KEY = "fhir-login.pem"

Days = Annotated[float, Field(ge=0, le=36500)]
Seconds = Annotated[float, Field(ge=0, le=86400)]
LogFormat = Annotated[Literal["text", "json"], BeforeValidator(lambda name: str(name).lower())]


class NodeSection(ServerSettings):
    """[node]: the node's AE title, address and folders, and when a study counts as complete."""

    ae_title: AeTitle = "HYOID"
    host: Host = "127.0.0.1"
    port: Port = 11112
    data_dir: Path = Path("data")
    keys_dir: Path = Path("keys")
    quiet_seconds: Seconds = 30
    incomplete_seconds: Seconds = 600
    log_format: LogFormat = "text"


class LimitsSection(ConfigSection):
    """[limits]: how much senders and analyses may use."""

    instance_megabytes: Annotated[int, Field(ge=1, le=MAX_FILE_BYTES >> 20)] = MAX_FILE_BYTES >> 20
    study_instances: Annotated[int, Field(ge=1, le=1_000_000)] = MAX_STUDY_INSTANCES
    associations: Annotated[int, Field(ge=1, le=256)] = 64
    idle_seconds: Annotated[Seconds, Field(gt=0)] = 120
    analysis_seconds: Annotated[Seconds, Field(gt=0)] = 1800
    free_megabytes: Annotated[int, Field(ge=0, le=2**40)] = 1024


class RetentionSection(ConfigSection):
    """[retention]: the days after which a study's images are deleted."""

    delivered_days: Days = 30
    held_days: Days = 30
    skipped_days: Days = 7


class ModelsSection(ConfigSection):
    """[models]: the evidence that approval needs, and how long pathology is waited for."""

    cases_per_class: Annotated[int, Field(ge=10, le=100_000)] = 10
    pathology_days: Annotated[float, Field(ge=0, le=730)] = 180


class Config(ConfigSection):
    """The whole configuration file."""

    node: NodeSection = Field(default_factory=NodeSection)
    tls: TlsSection | None = None
    sources: list[Source] = Field(default_factory=list)
    destinations: list[Destination] = Field(default_factory=list)
    indications: list[IndicationRoute] = Field(default_factory=list)
    routes: list[Route] = Field(default_factory=list)
    fhir: FhirSection | None = None
    retention: RetentionSection = Field(default_factory=RetentionSection)
    limits: LimitsSection = Field(default_factory=LimitsSection)
    models: ModelsSection = Field(default_factory=ModelsSection)
    contours: ContoursSection = Field(default_factory=ContoursSection)
    report: ReportSection = Field(default_factory=ReportSection)
    console: ConsoleSection = Field(default_factory=ConsoleSection)

    @property
    def called_ae_titles(self) -> list[str]:
        further = [each.called_ae_title for each in self.indications]
        further += filter(None, (each.called_ae_title for each in self.routes))
        return list(dict.fromkeys((self.node.ae_title, *further)))

    @property
    def ports(self) -> dict[int, bool]:
        """The ports to open, and whether each uses TLS. A port that no peer uses stays closed."""
        committing = [each for each in self.destinations if each.commitment]
        in_use = {each.tls for each in self.sources} | {each.tls for each in committing}
        secure = {self.tls.port: True} if self.tls and in_use != {False} else {}
        return ({self.node.port: False} if False in in_use or not secure else {}) | secure

    @property
    def addresses(self) -> str:
        host, ports = self.node.host, self.ports.items()
        return " and ".join(f"{host}:{port}{' (TLS)' if tls else ''}" for port, tls in ports)

    @property
    def pacs_destinations(self) -> list[Destination]:
        return [each for each in self.destinations if each.is_pacs]

    def pacs_of(self, sender: str) -> Destination | None:
        """The destination that is this sender's own PACS, or None if that is not certain."""
        named = {each.archive for each in self.sources if each.ae_title == sender}
        if not named:
            found = [each for each in self.pacs_destinations if each.as_a_fetch == sender]
        elif named == {None}:
            found = [each for each in self.pacs_destinations if each.ae_title == sender]
        else:
            found = [each for each in self.destinations if named == {each.name}]
        return found[0] if len(found) == 1 else None

    def route_for(self, sender: str, called_ae_title: str) -> Route | None:
        routes = self.routes or [Route()]
        return next((each for each in routes if each.matches(sender, called_ae_title)), None)

    @model_validator(mode="after")
    def _names_are_unique(self) -> Self:
        for key, names in (
            ("destinations.name", [each.name for each in self.destinations]),
            ("indications.called_ae_title", [each.called_ae_title for each in self.indications]),
        ):
            if repeated := {name for name in names if names.count(name) > 1}:
                raise ValueError(f"{key}: {repeated.pop()!r} is used twice; change or remove one")
        return self

    @model_validator(mode="after")
    def _tls_is_on_where_it_is_set_up(self) -> Self:
        for each in (each for each in self.destinations if not each.is_pacs):
            each.tls = bool(self.tls or each.ca_file) if each.tls is None else each.tls
        peers: list[Source | Destination] = [*self.sources, *self.pacs_destinations]
        for peer in peers:
            if peer.tls and not self.tls:
                raise ValueError(f"{peer.ae_title} has tls = true; add a [tls] section")
            peer.tls = bool(self.tls) and peer.tls is not False
        if self.tls and self.tls.port == self.node.port and not all(each.tls for each in peers):
            raise ValueError("tls.port: must differ from node.port, which peers without TLS use")
        return self

    @model_validator(mode="after")
    def _destinations_exist(self) -> Self:
        named = [("sources.archive", each.archive) for each in self.sources if each.archive]
        named += [("routes.destinations", n) for r in self.routes for n in r.destinations or ()]
        for key, name in named:
            if all(name != each.name for each in self.destinations):
                raise ValueError(f"{key}: no destination is named {name!r}")
        for each in self.destinations:
            if not each.is_pacs and ("sources.archive", each.name) in named:
                raise ValueError(f"sources.archive: {each.name!r} is not a PACS; name one that is")
        return self

    @model_validator(mode="after")
    def _patients_can_be_told_apart(self) -> Self:
        for each in self.destinations:
            if each.protocol == "fhir" and not (each.identifier_system or self.fhir):
                raise ValueError(
                    f"destinations: {each.name!r} needs identifier_system, the FHIR system of "
                    "the PACS's patient IDs. Without it, another patient's number could match"
                )
        return self

    @model_validator(mode="after")
    def _routes_fit_the_sources(self) -> Self:
        senders = [each.ae_title for each in self.sources]
        taken = [(s, self.route_for(s, title)) for s in senders for title in self.called_ae_titles]
        for number, route in enumerate(self.routes, 1):
            if route.sender and route.sender not in senders:
                raise ValueError(f"routes[{number}].sender: {route.sender} is not in [[sources]]")
            users = [sender for sender, each in taken if each is route]
            if senders and not users:
                raise ValueError(f"routes[{number}]: earlier routes always match first; move it up")
            for sender in users:
                if route.back_to_sender and self.pacs_of(sender) is None:
                    raise ValueError(
                        f"routes[{number}].back_to_sender: say which destination is {sender}'s "
                        'own PACS, with archive = "NAME" under its [[sources]]'
                    )
        if unrouted := set(senders) - {sender for sender, route in taken if route}:
            raise ValueError(f"routes: no route matches the sender {min(unrouted)}; add one")
        return self


def load_config(path: Path) -> Config:
    """Reads the file and resolves its paths. An error lists each wrong setting and its fix."""
    written = read_toml(path, "Give --config the hyoid.toml that `hyoid init DIR` writes.")
    config = validated(Config, written, path)
    node = config.node
    node.data_dir, node.keys_dir = (
        (path.parent / folder.expanduser()).resolve() for folder in (node.data_dir, node.keys_dir)
    )
    if node.keys_dir.is_relative_to(node.data_dir):
        raise HyoidError(
            f"{path}: node.keys_dir is inside node.data_dir, so a copy of the data would include "
            "its key. Give each a folder of its own."
        )
    if config.fhir and (login := config.fhir.login) and login.method == "smart":
        login.private_key = login.private_key or node.keys_dir / LOGIN_KEY
    return config
