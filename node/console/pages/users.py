"""The Users page: an administrator adds, changes and removes logins."""

from typing import Annotated

from fastapi import APIRouter, Depends, Form, Response

from models.errors import HyoidError
from node.admin import logins
from node.base.roles import UserRole
from node.console.access import administrator
from node.console.visit import Visit, Visitor

router = APIRouter(prefix="/users", dependencies=[Depends(administrator)])
Name = Annotated[str, Form()]
Role = Annotated[UserRole, Form()]
Survival = Annotated[bool, Form()]


@router.get("")
def users(visit: Visit) -> Response:
    return visit.page(
        "users.html",
        logins=logins.users(visit.store),
        roles=list(UserRole),
        oidc=visit.config.console.oidc,
        present=visit.console.sessions.users(),
    )


@router.post("")
def add(visit: Visit, name: Name, role: Role, survival: Survival = False) -> Response:
    name, oidc = logins.valid_name(name), visit.config.console.oidc
    if oidc and name != oidc.emergency_login:
        raise HyoidError("People log in through the hospital's login service. Add them to a group.")
    logins.add(visit.store, name, role, password := logins.new_password(), sees_survival=survival)
    return _with_the_password(visit, f"Added {name}.", password)


@router.post("/role")
def change(visit: Visit, name: Name, role: Role, survival: Survival = False) -> Response:
    if role != UserRole.ADMINISTRATOR:
        _refuse_a_lockout(visit, name)
    logins.set_role(visit.store, name, role, survival)
    if _is_own(visit, name):
        visit.change_session(logins.user_named(visit.store, name))
    return visit.redirect("/users", f"Saved. Any other session of {name} has ended.")


@router.post("/password")
def reset_password(visit: Visit, name: Name) -> Response:
    if _is_own(visit, name):
        raise HyoidError("Change your own password on your account's page.")
    logins.set_password(visit.store, name, password := logins.new_password())
    return _with_the_password(visit, f"{name} has a new password.", password)


@router.post("/remove")
def remove(visit: Visit, name: Name) -> Response:
    _refuse_a_lockout(visit, name)
    logins.remove(visit.store, name)
    return visit.redirect("/users", f"Removed {name}. Their feedback and audit entries stay.")


def _with_the_password(visit: Visitor, done: str, password: str) -> Response:
    return visit.redirect("/users", f"{done} The password is shown only now: `{password}`")


def _is_own(visit: Visitor, name: str) -> bool:
    return visit.user.is_local and visit.user.name == logins.as_stored(name)


def _refuse_a_lockout(visit: Visitor, name: str) -> None:
    oidc = visit.config.console.oidc
    if oidc and logins.as_stored(name) == oidc.emergency_login:
        raise HyoidError("The emergency login must stay an administrator.")
    if _is_own(visit, name):
        raise HyoidError("You cannot remove your own rights. Ask another administrator to do it.")
