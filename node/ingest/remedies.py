"""What would let a refused peer in, under the settings that the node has now."""

import json
from dataclasses import dataclass

from pydantic import ValidationError

from node.config.dicom import Source
from node.config.sections import plain_address
from node.config.settings import Config
from node.dicom.admission import Caller, Refusal, Rights, rights_of


@dataclass(frozen=True)
class Remedy:
    advice: tuple[str, ...]
    lines: str = ""
    """TOML for the end of the file, which admits this caller and no other."""
    is_admitted: bool = False


def remedy_for(caller: Caller, cause: Refusal, config: Config) -> Remedy:
    if cause == Refusal.TLS and caller.has_tls:
        return Remedy(
            (
                "It needs TLS 1.2 or later, and a certificate from an authority in tls.ca_file. "
                "The node's log has the exact fault.",
            )
        )
    match rights_of(caller, config):
        case Rights() if cause == Refusal.BUSY:
            most = config.limits.associations
            return Remedy((f"If this recurs, raise limits.associations, which is {most}.",))
        case Rights(may_store=may_store):
            only = "It may report storage commitment, and not send images."
            return Remedy(() if may_store else (only,), is_admitted=True)
        case Refusal.TLS:
            assert config.tls is not None
            return Remedy(
                (
                    f"Have it use TLS, at port {config.tls.port}. If it cannot, set tls = false "
                    "in its entry: its images then cross the network in clear.",
                )
            )
        case Refusal.UNKNOWN_TITLE:
            return Remedy((_title_to_call(config),))
        case refusal:
            return _additions(caller, config, is_new=refusal == Refusal.UNKNOWN_SENDER)


def _additions(caller: Caller, config: Config, is_new: bool) -> Remedy:
    title, called, advice, tables = caller.ae_title, caller.called_ae_title, [], []
    try:
        Source(ae_title=title, host=[host := str(plain_address(caller.address))])
    except ValidationError:
        return Remedy(("Give it an AE title of 1 to 16 ASCII characters, with no backslash.",))
    if called not in config.called_ae_titles:
        advice.append(f"The lines are not enough. {_title_to_call(config)}")
        called = config.node.ae_title
    namesakes = [each for each in config.sources if each.ae_title == title]
    if is_new:
        tls = False if config.tls and not caller.has_tls else None
        archive = namesakes[0].archive if namesakes else None
        tables.append(_table("sources", ae_title=title, host=host, tls=tls, archive=archive))
        if tls is False:
            advice.append("It called without TLS, so its images would cross the network in clear.")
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
                "The lines are not enough. Its route has back_to_sender, so add its archive to "
                '[[destinations]], and name that here with archive = "NAME".'
            )
    return Remedy(tuple(advice), "\n".join(tables))


def _title_to_call(config: Config) -> str:
    return f"On the sender, change the called AE title to {' or '.join(config.called_ae_titles)}."


def _table(name: str, **values: str | bool | None) -> str:
    """JSON's escapes are all TOML's too."""
    given = {key: value for key, value in values.items() if value is not None}
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in given.items())
    return f"[[{name}]]\n{''.join(lines)}"
