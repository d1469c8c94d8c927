"""Finds when the certificates in the settings expire, and loads the console's certificate."""

import ssl
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509

from node.config.console import ConsoleSection
from node.config.settings import Config
from node.dicom.tls import load_certificate

LEFTOVER_AFTER = timedelta(days=30)


def expiries(config: Config) -> dict[str, datetime | None]:
    """The expiry in UTC of each certificate, by its setting. None if its file cannot be read."""
    own: dict[str, Path | None] = {}
    trusted: dict[str, Path | None] = {}
    if tls := config.tls:
        own["tls.certificate"], trusted["tls.ca_file"] = tls.certificate, tls.ca_file
    own["console.certificate"] = config.console.certificate
    if oidc := config.console.oidc:
        trusted["console.oidc.ca_file"] = oidc.ca_file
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
    """A peer may depend on any authority in the file, so the first to expire counts.

    An authority is ignored if its renewal is in the file too, or if it expired so long ago that no
    peer can be using it. A recent expiry counts, or the warning would stop on the day it came true.
    """
    oldest_first = sorted(bundle, key=lambda each: each.not_valid_after_utc)
    ends = {each.subject: each.not_valid_after_utc for each in oldest_first}.values()
    long_ago = datetime.now(UTC) - LEFTOVER_AFTER
    return min((end for end in ends if end > long_ago), default=max(ends))


def tls_context(console: ConsoleSection) -> ssl.SSLContext | None:
    """The console's context. uvicorn would prompt at the terminal for a key's passphrase."""
    if console.certificate is None:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    load_certificate(context, "console", console.certificate, console.private_key)
    return context
