"""Over which connections, and under which names, the pages are served."""

import ipaddress
import re

from cryptography import x509
from fastapi import Request

from node.config.console import ConsoleSection
from node.config.sections import plain_address

IN_CLEAR = (
    "Passwords and patient data would cross the network in clear, so these pages are served only "
    "on the node's own machine. Set console.certificate for HTTPS, or console.behind_proxy = true "
    "behind a TLS proxy or a container's port that is mapped to 127.0.0.1."
)
UNKNOWN_NAME = (
    "The console is not known by this name. If the name is right, add it to console.names."
)


class Reach:
    def __init__(self, settings: ConsoleSection) -> None:
        self._is_behind_proxy = settings.behind_proxy
        names = ("localhost", settings.host, *settings.names, *_certified_names(settings))
        self._names = {name.lower() for name in names}

    def refusal(self, request: Request) -> str | None:
        if not (self._is_behind_proxy or request.scope["scheme"] == "https" or _is_local(request)):
            return IN_CLEAR
        return None if self._knows(request.headers.get("Host", "")) else UNKNOWN_NAME

    def _knows(self, host: str) -> bool:
        """Another site can point its own name at this machine. It cannot rebind an address."""
        name = re.sub(r":\d+$", "", host).lower().removesuffix(".")
        wildcard = f"*.{name.partition('.')[2]}"
        return bool(_address(name.strip("[]")) or self._names & {name, wildcard})


def is_encrypted(request: Request) -> bool:
    """Any client may claim it, as all that follows is a stricter cookie."""
    return "https" in (request.scope["scheme"], request.headers.get("X-Forwarded-Proto"))


def client_address(request: Request) -> str:
    return request.client.host if request.client else ""


def _is_local(request: Request) -> bool:
    address = _address(client_address(request))
    return address is not None and address.is_loopback


def _address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return plain_address(text)
    except ValueError:
        return None


def _certified_names(settings: ConsoleSection) -> list[str]:
    if settings.certificate is None:
        return []
    own, *_ = x509.load_pem_x509_certificates(settings.certificate.read_bytes())
    try:
        names = own.extensions.get_extension_for_class(x509.SubjectAlternativeName)
    except x509.ExtensionNotFound:
        return []
    return names.value.get_values_for_type(x509.DNSName)
