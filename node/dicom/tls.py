"""Mutual TLS for DICOM. It needs TLS 1.2 or later, and trusts only the hospital's authorities."""

import socket
import ssl
from contextlib import suppress
from pathlib import Path

from models.errors import HyoidError
from node.config.dicom import TlsSection


def server_context(settings: TlsSection) -> ssl.SSLContext:
    return _context(settings, ssl.PROTOCOL_TLS_SERVER)


def client_context(settings: TlsSection) -> ssl.SSLContext:
    """The context also checks that the peer's certificate names the host that was called."""
    return _context(settings, ssl.PROTOCOL_TLS_CLIENT)


def handshake_fault(settings: TlsSection, host: str, port: int, seconds: float) -> str | None:
    """Repeats a handshake to learn why it fails, because pynetdicom does not report the cause."""
    try:
        connection = socket.create_connection((host, port), seconds)
    except OSError:
        return None
    try:
        with client_context(settings).wrap_socket(connection, server_hostname=host) as secure:
            secure.settimeout(1)
            with suppress(TimeoutError):
                secure.recv(1)  # TLS 1.3 refuses a client only after the handshake
    except OSError as error:
        return why_refused(error)
    return None


def why_refused(error: OSError) -> str:
    """Says why the handshake of a connection that the node made failed."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is refused ({error.verify_message.rstrip('.')})"
    if "ALERT" in str(error) and ("CERTIFICATE" in str(error) or "_CA" in str(error)):
        return "it refuses this node's certificate"
    return "it does not complete a TLS handshake: check its port, or set tls = false"


def in_words(error: Exception) -> str:
    """Says why an incoming connection's handshake failed."""
    if isinstance(error, HyoidError):
        return str(error)
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message})"
    reason = str(getattr(error, "reason", None) or type(error).__name__)
    return f"its TLS handshake failed ({reason.replace('_', ' ').lower()})"


def load_certificate(
    context: ssl.SSLContext, section: str, certificate: Path, private_key: Path | None
) -> None:
    """Loads the certificate and key that are set in this `section` of the configuration."""
    failure = f"{section}.certificate ({certificate}) and its private_key cannot be used"

    def refuse_to_prompt() -> str:
        raise HyoidError(f"{failure}: the key has a passphrase; remove it with `openssl pkey`")

    try:
        context.load_cert_chain(certificate, private_key, refuse_to_prompt)
    except OSError as error:
        raise HyoidError(f"{failure}: {_cause_of(error)}") from error


def _context(settings: TlsSection, protocol: int) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.verify_mode = ssl.CERT_REQUIRED
    try:
        context.load_verify_locations(path := settings.ca_file)
    except OSError as error:
        raise HyoidError(f"tls.ca_file ({path}) cannot be used: {_cause_of(error)}") from error
    load_certificate(context, "tls", settings.certificate, settings.private_key)
    return context


def _cause_of(error: OSError) -> str | None:
    if not isinstance(error, ssl.SSLError):
        return error.strerror
    return "they are not a pair" if error.reason == "KEY_VALUES_MISMATCH" else "PEM is needed"
