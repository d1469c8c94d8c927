"""Decides who may open an association, and what they may do in it."""

import ipaddress
import logging
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from node.config.sections import plain_address
from node.config.settings import Config

log = logging.getLogger(__name__)


class Refusal(Enum):
    """Why an association is refused: the log's words, and the codes of the A-ASSOCIATE-RJ."""

    UNKNOWN_SENDER = "it is not in [[sources]]", (1, 1, 3)
    TLS = "it must use TLS, at tls.port", (1, 1, 1)
    WRONG_PORT = "it called the plain port with TLS, or the TLS port without", (1, 1, 1)
    UNKNOWN_TITLE = "the called title is not an AE title of this node", (1, 1, 7)
    NO_ROUTE = "none of the [[routes]] matches this sender and called title", (1, 1, 7)
    BUSY = "too many associations are open (limits.associations)", (2, 3, 2)


@dataclass(frozen=True)
class Caller:
    """A peer that asks for an association."""

    ae_title: str
    address: str
    called_ae_title: str
    has_tls: bool


@dataclass(frozen=True)
class Rights:
    """What an admitted caller may do."""

    may_store: bool
    may_commit_for: tuple[str, ...]
    """The destinations whose storage commitment it may report."""


def rights_of(caller: Caller, config: Config) -> Rights | Refusal:
    """Looks the caller up among the sources, and the destinations that use storage commitment."""
    title, address = caller.ae_title, caller.address
    sources = [s for s in config.sources if s.ae_title == title and is_at(s.host, address)]
    committers = [
        each
        for each in config.destinations
        if each.commitment and each.ae_title == title and is_at([each.host], address)
    ]
    if not sources and not committers:
        return Refusal.UNKNOWN_SENDER
    sources = [each for each in sources if caller.has_tls or not each.tls]
    committers = [each for each in committers if caller.has_tls or not each.tls]
    if not sources and not committers:
        return Refusal.TLS
    if caller.called_ae_title not in config.called_ae_titles:
        return Refusal.UNKNOWN_TITLE
    may_store = bool(sources and config.route_for(title, caller.called_ae_title))
    if not may_store and not committers:
        return Refusal.NO_ROUTE
    return Rights(may_store, tuple(each.name for each in committers))


def is_at(hosts: Sequence[str], address: str) -> bool:
    """Whether `address` belongs to one of these addresses, ranges or host names."""
    peer = plain_address(address)
    return any(peer in ipaddress.ip_network(each) for host in hosts for each in _networks(host))


def _networks(host: str) -> list[str]:
    if "/" in host:
        return [host]
    try:
        return [str(found[4][0]) for found in socket.getaddrinfo(host, None)]
    except socket.gaierror:
        log.warning("the host %s cannot be resolved", host)
        return []
