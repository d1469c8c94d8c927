"""Logs a user in through the hospital's OpenID Connect provider, by the code flow with PKCE.

Nothing is stored while the user is away. The `state` is encrypted for the browser's cookie, and the
nonce and the PKCE verifier are derived from it, so strangers cannot fill the node's memory.
"""

import base64
import hashlib
import json
import time
from contextlib import closing
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote_plus, urlsplit

import httpx
from joserfc import jwt
from joserfc.errors import ClaimError, ExpiredTokenError, JoseError
from joserfc.jwk import KeySet
from joserfc.jws import JWSRegistry

from models.errors import HyoidError
from node.admin.logins import LONGEST_NAME, User
from node.base.http import HttpClient, HttpFailure, TlsFileError
from node.base.printable import printable
from node.base.roles import UserRole
from node.config.console import OidcSection
from node.config.sections import is_loopback, read_secret
from node.storage.keys import DecryptionError, SiteKey

ALGORITHMS = [f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)]
LOGIN_SECONDS, LEEWAY_SECONDS = 600, 60
REPLY_SECONDS, LONGEST_REPLY_BYTES = 15, 1 << 20
ENDPOINTS = ("authorization_endpoint", "token_endpoint", "jwks_uri")
NOT_BEGUN_HERE = "This login was not begun in this browser, or it took too long. Log in again."
WRONG_CLAIMS = {
    "iss": "it is from another issuer than console.oidc.issuer",
    "aud": "it is for another application than console.oidc.client_id",
    "azp": "it is for another application than console.oidc.client_id",
    "nonce": "it belongs to another login",
}

Claims = dict[str, Any]


class ProviderError(HyoidError):
    """The provider cannot be used just now. The emergency login still works."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"The hospital's login service cannot be used: {cause}.")


class LoginRefusedError(HyoidError):
    """The provider's answer does not let this person in. `name` is set once it is proven."""

    def __init__(self, message: str, name: str | None = None) -> None:
        super().__init__(message)
        self.name = name


@dataclass(frozen=True)
class OidcClient:
    """The console as a client of one provider. It reads the provider's keys at every login."""

    settings: OidcSection
    key: SiteKey

    def check(self) -> str:
        with closing(self._http()) as http:
            self._keys(http, self._provider(http))
        self._secret()
        return f"{self.settings.issuer} publishes its endpoints and keys"

    def begin(self, cookie: str, callback: str, wanted: str, must_ask: bool) -> str:
        """The URL to send the browser to. `must_ask` has the provider ask who it is again."""
        kept = json.dumps([time.time(), wanted]).encode()
        state = self.key.encrypt(kept, _context(cookie)).hex()
        challenge = hashlib.sha256(self._derived(state, "verifier").encode()).digest()
        asked = {
            "response_type": "code",
            "client_id": self.settings.client_id,
            "redirect_uri": callback,
            "scope": " ".join(dict.fromkeys(("openid", *self.settings.scopes))),
            "state": state,
            "nonce": self._derived(state, "nonce"),
            "code_challenge": base64.urlsafe_b64encode(challenge).decode().rstrip("="),
            "code_challenge_method": "S256",
            **({"prompt": "login"} if must_ask else {}),
        }
        with closing(self._http()) as http:
            endpoint = httpx.URL(self._provider(http)["authorization_endpoint"])
        return str(endpoint.copy_merge_params(asked))

    def finish(self, cookie: str, callback: str, answer: dict[str, str]) -> tuple[User, str]:
        """The user, and the page that they wanted. `answer` is the callback's query."""
        state = answer.get("state", "")
        try:
            begun_at, wanted = json.loads(self.key.decrypt(bytes.fromhex(state), _context(cookie)))
        except (DecryptionError, ValueError):
            raise LoginRefusedError(NOT_BEGUN_HERE) from None
        if not cookie or time.time() - begun_at > LOGIN_SECONDS:
            raise LoginRefusedError(NOT_BEGUN_HERE)
        if "code" not in answer:
            why = _error_code(answer.get("error"))
            raise LoginRefusedError(f"The hospital's login service did not log you in ({why}).")
        with closing(self._http()) as http:
            provider = self._provider(http)
            if answer.get("iss", provider["issuer"]) != provider["issuer"]:
                raise _invalid(WRONG_CLAIMS["iss"])
            tokens = self._redeem(http, provider, answer["code"], callback, state)
            claims = self._verified(http, provider, tokens.get("id_token"), state)
            names = self.settings.groups_claim, self.settings.name_claim
            if any(_claim(claims, each) is None for each in names):
                claims = self._user_info(http, provider, tokens, claims["sub"]) | claims
        return self._user(claims), wanted

    def _redeem(
        self, http: HttpClient, provider: Claims, code: str, callback: str, state: str
    ) -> Claims:
        client_id, secret, login = self.settings.client_id, self._secret(), None
        form = {"grant_type": "authorization_code", "code": code, "redirect_uri": callback}
        form["code_verifier"] = self._derived(state, "verifier")
        methods = provider.get("token_endpoint_auth_methods_supported") or ["client_secret_basic"]
        if secret and "client_secret_basic" in methods:
            login = quote_plus(client_id), quote_plus(secret)  # as RFC 6749 asks
        else:
            form |= {"client_id": client_id} | ({"client_secret": secret} if secret else {})
        return _json(http, "POST", provider["token_endpoint"], data=form, auth=login)

    def _verified(self, http: HttpClient, provider: Claims, id_token: Any, state: str) -> Claims:
        client_id, keys = self.settings.client_id, self._keys(http, provider)
        expected = jwt.JWTClaimsRegistry(
            leeway=LEEWAY_SECONDS,
            iss={"essential": True, "value": provider["issuer"]},
            aud={"essential": True, "value": client_id},
            nonce={"essential": True, "value": self._derived(state, "nonce")},
            azp={"value": client_id},
            sub={"essential": True},
            exp={"essential": True},
        )
        # Some providers add headers of their own.
        registry = JWSRegistry(algorithms=ALGORITHMS, strict_check_header=False)
        try:
            claims = jwt.decode(str(id_token), keys, registry=registry).claims
            expected.validate(claims)
        except ExpiredTokenError:
            raise _invalid("it has expired; check the clock of this node") from None
        except ClaimError as error:
            cause = WRONG_CLAIMS.get(error.claim, f"its {error.claim} is missing or wrong")
            raise _invalid(cause) from None
        except (JoseError, ValueError):
            raise _invalid("it is not signed with one of the provider's keys") from None
        return dict(claims)

    def _user_info(self, http: HttpClient, provider: Claims, tokens: Claims, sub: str) -> Claims:
        if not _is_safe(endpoint := provider.get("userinfo_endpoint")):
            return {}
        bearer = {"Authorization": f"Bearer {tokens.get('access_token')}"}
        if (told := _json(http, "GET", str(endpoint), headers=bearer)).get("sub") != sub:
            raise _invalid("the provider's details are of another user")
        return told

    def _user(self, claims: Claims) -> User:
        named = (_claim(claims, each) for each in (self.settings.name_claim, "email", "sub"))
        name = _one_line(next(filter(None, named)))
        if len(name) > LONGEST_NAME:
            name = f"{name[: LONGEST_NAME - 9]}~{hashlib.sha256(name.encode()).hexdigest()[:8]}"
        if name.casefold() == self.settings.emergency_login:  # the audit log must tell them apart
            name += " (hospital)"
        listed = _claim(claims, self.settings.groups_claim)
        own = {str(each).casefold() for each in (listed if isinstance(listed, list) else [listed])}

        def is_in(groups: list[str]) -> bool:
            return listed is not None and any(each.casefold() in own for each in groups)

        groups = self.settings.groups
        if not (roles := [each for each in UserRole if is_in(getattr(groups, each))]):
            lack = f" It gave no {self.settings.groups_claim} claim." if listed is None else ""
            raise LoginRefusedError(
                f"The hospital's login service knows you as {name}, but you are in no group that "
                f"may use Hyoid.{lack} Ask your IT department for access.",
                name,
            )
        full_name = _one_line(claims.get("name") or "")
        return User(name, roles[-1], "", is_in(groups.survival), full_name, is_local=False)

    def _provider(self, http: HttpClient) -> Claims:
        issuer = self.settings.issuer.rstrip("/")
        provider = _json(http, "GET", f"{issuer}/.well-known/openid-configuration")
        if str(provider.get("issuer")).rstrip("/") != issuer:
            raise ProviderError("it names another issuer than console.oidc.issuer")
        if not all(_is_safe(provider.get(each)) for each in ENDPOINTS):
            raise ProviderError("one of its endpoints is missing, or is not https")
        return provider

    def _keys(self, http: HttpClient, provider: Claims) -> KeySet:
        published: Any = _json(http, "GET", provider["jwks_uri"])
        try:
            return KeySet.import_key_set(published)
        except (JoseError, ValueError, KeyError, TypeError):
            raise ProviderError("its keys cannot be read") from None

    def _secret(self) -> str:
        path = self.settings.client_secret_file
        return read_secret(path, "console.oidc.client_secret_file").strip() if path else ""

    def _derived(self, state: str, purpose: str) -> str:
        return self.key.digest(state.encode(), f"login {purpose}")

    def _http(self) -> HttpClient:
        try:
            return HttpClient(_error_for, [self.settings.ca_file], None, None)
        except TlsFileError as error:
            raise ProviderError(f"console.oidc.ca_file cannot be used ({error})") from error


def _json(http: HttpClient, method: str, url: str, **options: Any) -> Claims:
    reply = http.request(method, url, REPLY_SECONDS, LONGEST_REPLY_BYTES, **options)
    try:
        told = json.loads(reply.body)
    except (ValueError, RecursionError):
        told = None
    if reply.status != 200:
        code = f", {_error_code(told.get('error'))}" if isinstance(told, dict) else ""
        raise ProviderError(f"it answered HTTP {reply.status}{code}")
    if not isinstance(told, dict):
        raise ProviderError("its answer is not JSON; check console.oidc.issuer")
    return told


def _claim(claims: Claims, name: str) -> Any:
    """A name may be a path, such as Keycloak's realm_access.roles."""
    if name in claims:
        return claims[name]
    first, _, rest = name.partition(".")
    return _claim(claims[first], rest) if isinstance(claims.get(first), dict) else None


def _is_safe(url: object) -> bool:
    parts = urlsplit(str(url))
    return parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname or ""))


def _error_code(code: object) -> str:
    """Anybody can put words into a link, so only a code is shown."""
    is_a_code = isinstance(code, str) and len(code) <= 40 and code.replace("_", "").isalpha()
    return str(code) if is_a_code else "no cause given"


def _one_line(value: object) -> str:
    return " ".join(printable(str(value)).split())


def _context(cookie: str) -> str:
    return f"login of {hashlib.sha256(cookie.encode()).hexdigest()}"


def _invalid(cause: str) -> LoginRefusedError:
    return LoginRefusedError(f"The login was refused, because its token is not valid: {cause}.")


def _error_for(failure: HttpFailure) -> ProviderError:
    if failure == HttpFailure.UNTRUSTED_SERVER:
        return ProviderError("its certificate is not trusted; set console.oidc.ca_file")
    return ProviderError("it cannot be reached, or did not answer in time")
