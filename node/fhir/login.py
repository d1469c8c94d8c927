"""The Authorization header: SMART Backend Services, a bearer token, or a password."""

import base64
import re
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import httpx

from node.config.fhir import Login
from node.config.sections import is_loopback, read_secret
from node.fhir import signing
from node.fhir.source import Capabilities, NotAuthorisedError, UnavailableError
from node.fhir.transport import FhirReply, Transport

KINDS_SEARCHED = (
    *("Condition", "ServiceRequest", "Observation", "Procedure", "DocumentReference"),
    *("DiagnosticReport", "MedicationAdministration", "MedicationRequest", "MedicationStatement"),
)
KINDS_READ = ("Patient", *KINDS_SEARCHED, "Medication", "Binary")
ASSERTION_TYPE = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
JSON = {"Accept": "application/json"}
USABLE_SHARE = 0.8
"""A token is replaced after this share of its life, so that it cannot expire in transit."""


class Credentials:
    """Logs in to the EHR as [fhir.login] says, and keeps the access token fresh."""

    def __init__(
        self,
        login: Login | None,
        base: httpx.URL,
        transport: Transport,
        more_kinds: Iterable[str] = (),
        written_kinds: Iterable[str] = (),
    ) -> None:
        self._login, self._base, self._transport = login, base, transport
        # A conditional create is a search too.
        self._kinds = tuple(dict.fromkeys((*KINDS_READ, *more_kinds, *written_kinds)))
        self._writing = [f"system/{kind}.write" for kind in written_kinds]
        self._token, self._usable_until = "", 0.0
        self._lock = threading.Lock()

    def headers(self) -> dict[str, str]:
        """Secret files are read each time, so that a secret can be replaced without a restart."""
        if (login := self._login) is None:
            return {}
        if login.token_file:
            return _bearer(_secret(login.token_file, "token_file").strip())
        if login.password_file:
            pair = f"{login.user}:{_secret(login.password_file, 'password_file')}"
            return {"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}
        with self._lock:
            if time.monotonic() >= self._usable_until:
                self._log_in(login)
            return _bearer(self._token)

    def renew(self) -> bool:
        """Discards the token after a refusal. Returns whether a new login is worth trying."""
        self._usable_until = 0
        return bool(self._token)

    def _log_in(self, login: Login) -> None:
        url, asked_at = str(login.token_url or self._discover()), time.monotonic()
        reply = self._ask(login, url, self._kinds)
        if b"invalid_scope" in reply.body and not login.scopes and (kinds := self._kinds_offered()):
            reply = self._ask(login, url, kinds)
        if reply.status != 200:
            code = re.search(rb'"error"\s*:\s*"([a-z_]{1,40})"', reply.body)
            cause = code[1].decode() if code else f"HTTP {reply.status}"
            raise NotAuthorisedError(f"not authorised, the login was refused: {cause}")
        self._token, expiry = str(_field(reply, "access_token")), reply.json().get("expires_in")
        seconds = int(expiry) if str(expiry).isdigit() else 60
        self._usable_until = asked_at + USABLE_SHARE * seconds

    def _ask(self, login: Login, url: str, kinds: Iterable[str]) -> FhirReply:
        assert login.private_key and login.client_id
        assertion = signing.assertion(login.private_key, login.key_id, login.client_id, url)
        scopes = login.scopes or [*(f"system/{kind}.read" for kind in kinds), *self._writing]
        form = {
            "grant_type": "client_credentials",
            "scope": " ".join(scopes),
            "client_assertion_type": ASSERTION_TYPE,
            "client_assertion": assertion,
        }
        return self._transport.exchange(self._encrypted_url(url), JSON, form)

    def _kinds_offered(self) -> list[str]:
        """A server may refuse the whole login if one scope names a kind that it does not have."""
        reply = self._transport.exchange(self._base.join("metadata"), JSON)
        known = Capabilities.of(reply.json()) if reply.status == 200 else None
        return [each for each in self._kinds if known and (known.offers(each) or each == "Binary")]

    def _discover(self) -> Any:
        reply = self._transport.exchange(self._base.join(".well-known/smart-configuration"), JSON)
        if reply.status != 200:
            raise UnavailableError(
                "the server has no SMART configuration; set fhir.login.token_url"
            )
        return _field(reply, "token_endpoint")

    def _encrypted_url(self, token_url: str) -> httpx.URL:
        try:
            url = httpx.URL(token_url)
        except httpx.InvalidURL:
            raise UnavailableError("the token endpoint is not a URL") from None
        if url.scheme != "https" and not (is_loopback(url.host) and self._base.scheme == "http"):
            raise UnavailableError("the token endpoint is not https")
        return url


def _field(reply: FhirReply, name: str) -> Any:
    if not isinstance(found := reply.json(), dict) or not found.get(name):
        raise UnavailableError(f"the login's reply has no {name}")
    return found[name]


def _bearer(token: str) -> dict[str, str]:
    if not re.fullmatch(r"[!-~]+", token):
        raise UnavailableError("the token is empty, or is not one word of ASCII")
    return {"Authorization": f"Bearer {token}"}


def _secret(path: Path, key: str) -> str:
    return read_secret(path, f"fhir.login.{key}", UnavailableError)
