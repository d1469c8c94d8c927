"""The private key with which Hyoid proves its identity to a SMART server."""

import json
import time
import uuid
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from joserfc import jwt
from joserfc.jwk import ECKey, RSAKey

from node.base.private_files import write_file
from node.config.settings import LOGIN_KEY
from node.fhir.source import UnavailableError

JWKS = "jwks.json"
ASSERTION_SECONDS = 240
"""Servers refuse an assertion that lasts over five minutes, and their clocks may be behind."""


def create_key_if_new(folder: Path) -> bool:
    """Writes the private key and its public JWKS if missing. Returns whether the key is new."""
    is_new = not (folder / LOGIN_KEY).exists()
    if is_new:
        write_file(folder / LOGIN_KEY, RSAKey.generate_key(2048).as_pem(private=True))
    if is_new or not (folder / JWKS).exists():
        key, algorithm = _read(folder / LOGIN_KEY)
        public = key.as_dict(private=False, kid=key.thumbprint(), alg=algorithm, use="sig")
        write_file(folder / JWKS, json.dumps({"keys": [public]}, indent=2) + "\n")
    return is_new


def assertion(key_file: Path, key_id: str | None, client_id: str, token_url: str) -> str:
    """The signed JWT that is exchanged for an access token."""
    key, algorithm = _read(key_file)
    header = {"alg": algorithm, "kid": key_id or key.thumbprint(), "typ": "JWT"}
    claims = {"iss": client_id, "sub": client_id, "aud": token_url, "jti": str(uuid.uuid4())}
    expiry = int(time.time()) + ASSERTION_SECONDS
    return jwt.encode(header, {**claims, "exp": expiry}, key, algorithms=[algorithm])


def _read(path: Path) -> tuple[RSAKey | ECKey, str]:
    try:
        pem = path.read_bytes()
        key = load_pem_private_key(pem, None)
    except OSError as error:
        raise UnavailableError(
            f"the login's key cannot be read: {error.strerror}; `hyoid init` makes one"
        ) from error
    except (ValueError, TypeError) as error:
        raise UnavailableError("the login's key is not a PEM key with no passphrase") from error
    if isinstance(key, rsa.RSAPrivateKey):
        return RSAKey.import_key(pem), "RS384"
    if isinstance(key, ec.EllipticCurvePrivateKey) and isinstance(key.curve, ec.SECP384R1):
        return ECKey.import_key(pem), "ES384"
    raise UnavailableError("the login's key must be RSA or P-384")
