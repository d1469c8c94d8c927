"""The console's logins. A row in the database is valid only if the hospital's key signed it."""

import hmac
import re
import secrets
import threading
import unicodedata
from dataclasses import dataclass
from functools import cache

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from sqlalchemy import select
from sqlalchemy.orm import Session

from models.errors import HyoidError
from node.base.roles import UserRole
from node.storage import audit
from node.storage.database.schema import StoredLogin
from node.storage.keys import SiteKey
from node.storage.store import Store

FIRST_NAME = "admin"
LONGEST_NAME, LONGEST_FULL_NAME = 64, 33
PASSWORD_LENGTHS = range(12, 257)
UNMISTAKABLE = "abcdefghjkmnpqrstuvwxyz23456789"

_HASHER = PasswordHasher()
_HASHING = threading.Lock()  # each hash takes 64 MB


@dataclass(frozen=True)
class User:
    """A valid login."""

    name: str
    role: UserRole
    signature: str
    """Changes with the password or the role."""
    sees_survival: bool = False
    full_name: str = ""
    is_local: bool = True
    """False for a user of the hospital's login service, who has no row in the database."""

    @property
    def in_full(self) -> str:
        """As an approval names the person."""
        is_longer = self.full_name not in ("", self.name)
        return f"{self.full_name[:LONGEST_FULL_NAME]} ({self.name})" if is_longer else self.name

    @property
    def is_administrator(self) -> bool:
        return self.role == UserRole.ADMINISTRATOR

    @property
    def is_clinician(self) -> bool:
        """True for an administrator too."""
        return self.role in (UserRole.CLINICIAN, UserRole.ADMINISTRATOR)


def new_password() -> str:
    """About 99 bits, in groups that can be typed on a phone."""
    return "-".join("".join(secrets.choice(UNMISTAKABLE) for _ in range(5)) for _ in range(4))


def create_first_if_none(store: Store, is_new_node: bool) -> str | None:
    """Adds the first administrator and gives the password. On a new node it is not audited."""
    if users(store):
        return None
    password = new_password()
    add(store, FIRST_NAME, UserRole.ADMINISTRATOR, password, not is_new_node, sees_survival=True)
    return password


def add(
    store: Store,
    name: str,
    role: UserRole,
    password: str,
    is_audited: bool = True,
    sees_survival: bool = False,
) -> None:
    name, hashed = valid_name(name), _hashed(password)
    with store.database.writing() as session:
        if _user(store.key, session.get(StoredLogin, name)):
            raise HyoidError(f"{name} has a login already. See `hyoid users --help`.")
        row = session.merge(StoredLogin(name=name, role=role, password_hash=hashed, signature=""))
        row.sees_survival = sees_survival
        row.signature = _signed(store.key, row)
        if is_audited:
            _record(session, store.key, row, "login added")


def set_password(store: Store, name: str, password: str) -> None:
    hashed = _hashed(password)
    with store.database.writing() as session:
        row = _named(session, store.key, name)
        row.password_hash = hashed
        row.signature = _signed(store.key, row)
        _record(session, store.key, row, "password changed")


def set_role(store: Store, name: str, role: UserRole, sees_survival: bool | None = None) -> None:
    """With no `sees_survival`, that stays as it is."""
    with store.database.writing() as session:
        row = _named(session, store.key, name)
        row.sees_survival = _sees_survival(row) if sees_survival is None else sees_survival
        row.role = role
        row.signature = _signed(store.key, row)
        _record(session, store.key, row, "role changed")


def remove(store: Store, name: str) -> None:
    with store.database.writing() as session:
        session.delete(row := _named(session, store.key, name))
        _record(session, store.key, row, "login removed")


def users(store: Store) -> list[User]:
    with store.database.reading() as session:
        rows = session.scalars(select(StoredLogin).order_by(StoredLogin.name))
        return [user for row in rows if (user := _user(store.key, row))]


def user_named(store: Store, name: str) -> User | None:
    with store.database.reading() as session:
        return _user(store.key, session.get(StoredLogin, as_stored(name)))


def authenticated(store: Store, name: str, password: str) -> User | None:
    """The user, if the password is right. An unknown name takes as long as a known one."""
    with store.database.reading() as session:
        row = session.get(StoredLogin, as_stored(name))
    user = _user(store.key, row)
    with _HASHING:
        decoy = _decoy_hash()
        try:
            _HASHER.verify(row.password_hash if row and user else decoy, _normal(password))
        except VerificationError:
            return None
    return user


def as_stored(name: str) -> str:
    """Normalises a name, since a phone's keyboard adds a capital and a space."""
    return name.strip().lower()


def valid_name(name: str) -> str:
    if not re.fullmatch(r"[^\W_][\w.@-]{0,63}", as_stored(name)):
        raise HyoidError(
            f"{name!r} cannot be a login's name: use up to 64 letters, digits and . _ - @, "
            "starting with a letter or a digit."
        )
    return as_stored(name)


def _hashed(password: str) -> str:
    if len(password) not in PASSWORD_LENGTHS:
        shortest, longest = PASSWORD_LENGTHS[0], PASSWORD_LENGTHS[-1]
        raise HyoidError(f"A password needs {shortest} to {longest} characters.")
    with _HASHING:
        return _HASHER.hash(_normal(password))


def _normal(password: str) -> bytes:
    """Keyboards differ in how they compose an accented letter."""
    return unicodedata.normalize("NFKC", password).encode(errors="replace")


@cache
def _decoy_hash() -> str:
    return _HASHER.hash(new_password())


def _named(session: Session, key: SiteKey, name: str) -> StoredLogin:
    row = session.get(StoredLogin, as_stored(name))
    if row is None or _user(key, row) is None:
        raise HyoidError(f"No login is named {name}. See `hyoid users list`.")
    return row


def _user(key: SiteKey, row: StoredLogin | None) -> User | None:
    if row is None or not hmac.compare_digest(row.signature.encode(), _signed(key, row).encode()):
        return None
    return User(row.name, UserRole(row.role), row.signature, _sees_survival(row))


def _sees_survival(row: StoredLogin) -> bool:
    return row.role != UserRole.VIEWER if row.sees_survival is None else row.sees_survival


def _signed(key: SiteKey, row: StoredLogin) -> str:
    survival = "" if row.sees_survival is None else f"\n{row.sees_survival}"
    return key.digest(f"{row.name}\n{row.role}\n{row.password_hash}{survival}".encode(), "login")


def _record(session: Session, key: SiteKey, row: StoredLogin, event: str) -> None:
    audit.record(
        session,
        key,
        event,
        user=row.name,
        role=row.role,
        survival=_sees_survival(row),
        by=audit.account(),
    )
