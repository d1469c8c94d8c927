"""Mutual TLS for DICOM: version 1.2 or later, and the site's own authorities alone."""

import socket
import ssl
from contextlib import suppress

from models.errors import HyoidError
from node.config.dicom import TlsSection


def server_context(settings: TlsSection) -> ssl.SSLContext:
    return _context(settings, ssl.PROTOCOL_TLS_SERVER)


def client_context(settings: TlsSection) -> ssl.SSLContext:
    """It also holds the peer's certificate to the host that was called."""
    return _context(settings, ssl.PROTOCOL_TLS_CLIENT)


def handshake_fault(settings: TlsSection, host: str, port: int, seconds: float) -> str | None:
    """pynetdicom keeps to itself why a handshake failed, so this makes one more to find out."""
    try:
        connection = socket.create_connection((host, port), seconds)
    except OSError:
        return None
    try:
        with client_context(settings).wrap_socket(connection, server_hostname=host) as secure:
            secure.settimeout(1)
            with suppress(TimeoutError):
                secure.recv(1)  # TLS 1.3 refuses a client only after the handshake
    except ssl.SSLCertVerificationError as error:
        return f"its certificate is refused ({error.verify_message.rstrip('.')})"
    except OSError as error:
        if "ALERT" in str(error) and ("CERTIFICATE" in str(error) or "_CA" in str(error)):
            return "it refuses this node's certificate"
        return "it does not complete a TLS handshake: check its port, or set tls = false"
    return None


def in_words(error: Exception) -> str:
    if isinstance(error, HyoidError):
        return str(error)
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message})"
    reason = str(getattr(error, "reason", None) or type(error).__name__)
    return f"its TLS handshake failed ({reason.replace('_', ' ').lower()})"


def _context(settings: TlsSection, protocol: int) -> ssl.SSLContext:
    context, files = ssl.SSLContext(protocol), f"tls.ca_file ({settings.ca_file})"
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.verify_mode = ssl.CERT_REQUIRED
    try:
        context.load_verify_locations(settings.ca_file)
        files = f"tls.certificate ({settings.certificate}) and its private_key"
        context.load_cert_chain(settings.certificate, settings.private_key, _refuse_to_prompt)
    except ssl.SSLError as error:
        is_mismatch = error.reason == "KEY_VALUES_MISMATCH"
        cause = "they are not a pair" if is_mismatch else "PEM is needed, and is not there"
        raise HyoidError(f"{files} cannot be used: {cause}") from error
    except OSError as error:
        raise HyoidError(f"{files} cannot be used: {error.strerror}") from error
    return context


def _refuse_to_prompt() -> str:
    raise HyoidError("tls.private_key has a passphrase: remove it, with `openssl pkey`")
