"""When the certificates that the settings name run out."""

import ssl
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509

from models.errors import HyoidError
from node.config.console import ConsoleSection
from node.config.settings import Config

LEFTOVER_AFTER = timedelta(days=30)


def expiries(config: Config) -> dict[str, datetime | None]:
    """In UTC, by the name of each setting that is given. None where its file cannot be read."""
    own: dict[str, Path | None] = {}
    trusted: dict[str, Path | None] = {}
    if tls := config.tls:
        own["tls.certificate"], trusted["tls.ca_file"] = tls.certificate, tls.ca_file
    own["console.certificate"] = config.console.certificate
    if fhir := config.fhir:
        own["fhir.client_certificate"] = fhir.client_certificate
        trusted["fhir.ca_file"] = fhir.ca_file
    trusted |= {f"destinations.{each.name}.ca_file": each.ca_file for each in config.destinations}
    return {
        setting: _read(path, expiry_of)
        for files, expiry_of in ((own, _chain_expiry), (trusted, _authorities_expiry))
        for setting, path in files.items()
        if path
    }


def _read(path: Path, expiry_of: Callable[[list[x509.Certificate]], datetime]) -> datetime | None:
    try:
        return expiry_of(x509.load_pem_x509_certificates(path.read_bytes()))
    except (OSError, ValueError, x509.InvalidVersion):
        return None


def _chain_expiry(chain: list[x509.Certificate]) -> datetime:
    return min(each.not_valid_after_utc for each in chain)


def _authorities_expiry(bundle: list[x509.Certificate]) -> datetime:
    """Any authority may be the one that a peer depends on, so the first to end counts.

    Not one with a renewal beside it, nor one that ended so long ago that no peer can be using it.
    One that has just ended does count, or the warning would stop on the day that it came true.
    """
    oldest_first = sorted(bundle, key=lambda each: each.not_valid_after_utc)
    ends = {each.subject: each.not_valid_after_utc for each in oldest_first}.values()
    long_ago = datetime.now(UTC) - LEFTOVER_AFTER
    return min((end for end in ends if end > long_ago), default=max(ends))


def tls_context(console: ConsoleSection) -> ssl.SSLContext | None:
    """Made here, since uvicorn would ask at the terminal for a key's passphrase."""
    if console.certificate is None:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    try:
        context.load_cert_chain(console.certificate, console.private_key, password="")
    except OSError as error:
        is_content = isinstance(error, ssl.SSLError)
        cause = "they must be a pair, in PEM, with no passphrase" if is_content else error.strerror
        raise HyoidError(
            f"console.certificate ({console.certificate}) and its private_key cannot be used: "
            f"{cause}"
        ) from error
    return context
