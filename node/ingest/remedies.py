"""Works out which change to the settings would admit a peer that was refused."""

import json
from dataclasses import dataclass

from pydantic import ValidationError

from node.config.dicom import Source
from node.config.sections import plain_address
from node.config.settings import Config
from node.dicom.admission import Caller, Refusal, Rights, rights_of


@dataclass(frozen=True)
class Remedy:
    """Advice for one refused caller. `is_admitted` means that the settings now admit it."""

    advice: tuple[str, ...]
    lines: str = ""
    """TOML to add at the end of the configuration file. It admits this caller and no other."""
    is_admitted: bool = False


def remedy_for(caller: Caller, cause: Refusal, config: Config) -> Remedy:
    if cause == Refusal.WRONG_PORT:
        return Remedy((_port_to_call(config),))
    if cause == Refusal.TLS and caller.has_tls:
        advice = (
            "The sender needs TLS 1.2 or later, and a certificate from an authority in "
            "tls.ca_file. The node's log has the exact error."
        )
        return Remedy((advice,))
    match rights_of(caller, config):
        case Rights() if cause == Refusal.BUSY:
            limit = config.limits.associations
            advice = f"If this happens again, raise limits.associations, which is {limit}."
        case Rights(may_store=may_store):
            advice = "It may report storage commitment, but it may not send images."
            return Remedy(() if may_store else (advice,), is_admitted=True)
        case Refusal.TLS:
            assert config.tls is not None
            advice = (
                f"Set the sender to use TLS, at port {config.tls.port}. If it cannot, set "
                "tls = false in its entry. Its images then cross the network unencrypted."
            )
        case Refusal.UNKNOWN_TITLE:
            advice = _title_to_call(config)
        case refusal:
            return _additions(caller, config, is_new=refusal == Refusal.UNKNOWN_SENDER)
    return Remedy((advice,))


def _additions(caller: Caller, config: Config, is_new: bool) -> Remedy:
    title, called, advice, tables = caller.ae_title, caller.called_ae_title, [], []
    try:
        Source(ae_title=title, host=[host := str(plain_address(caller.address))])
    except ValidationError:
        return Remedy(("Give it an AE title of 1 to 16 ASCII characters, with no backslash.",))
    if called not in config.called_ae_titles:
        advice.append(f"These lines are not enough. {_title_to_call(config)}")
        called = config.node.ae_title
    namesakes = [each for each in config.sources if each.ae_title == title]
    if is_new:
        tls = False if config.tls and not caller.has_tls else None
        pacs = namesakes[0].archive if namesakes else None
        tables.append(_table("sources", ae_title=title, host=host, tls=tls, archive=pacs))
        if tls is False:
            advice.append("It did not use TLS, so its images would cross the network unencrypted.")
        if namesakes:
            advice.append(
                f"That AE title is admitted from {', '.join(namesakes[0].host)}. "
                "If the sender has moved, change that host instead."
            )
    if config.route_for(title, called) is None:
        tables.append(_table("routes", sender=title, called_ae_title=called))
        advice.append("This route sends its results to every destination, unless you name some.")
    routes = (config.route_for(title, each) for each in config.called_ae_titles)
    if not namesakes and any(route and route.back_to_sender for route in routes):
        own = [each for each in config.destinations if each.ae_title == title]
        if len(own) != 1:
            advice.append(
                "These lines are not enough. Its route has back_to_sender, so add its PACS to "
                '[[destinations]], and name that PACS here with archive = "NAME".'
            )
    return Remedy(tuple(advice), "\n".join(tables))


def _port_to_call(config: Config) -> str:
    ports = [
        f"{port} {'with' if has_tls else 'without'} TLS" for port, has_tls in config.ports.items()
    ]
    more = "" if config.tls else " To use TLS, add a [tls] section to the node's settings."
    return f"Set the sender to call port {', or port '.join(ports)}.{more}"


def _title_to_call(config: Config) -> str:
    return f"On the sender, change the called AE title to {' or '.join(config.called_ae_titles)}."


def _table(name: str, **values: str | bool | None) -> str:
    """Writes one TOML table. Values are quoted as JSON, whose escapes are all valid in TOML."""
    given = {key: value for key, value in values.items() if value is not None}
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in given.items())
    return f"[[{name}]]\n{''.join(lines)}"
