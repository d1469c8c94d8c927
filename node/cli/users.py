"""`hyoid users`: manages the console's logins."""

import sys
from typing import Annotated

import typer

from models.errors import HyoidError
from node.base.roles import UserRole
from node.cli.options import DEFAULT_CONFIG, ConfigOption, open_node, print_table

app = typer.Typer(help="Manage who may log in to the console.", no_args_is_help=True)

SURVIVAL = "May see survival estimates."
Name = Annotated[str, typer.Argument(metavar="NAME")]
Generate = Annotated[
    bool, typer.Option("--generate", help="Make a password and print it, instead of reading one.")
]


@app.command()
def add(
    name: Name,
    role: Annotated[UserRole, typer.Option(help="A viewer can change nothing.")] = UserRole.VIEWER,
    survival: Annotated[bool, typer.Option("--survival", help=SURVIVAL)] = False,
    generate: Generate = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Add a login. Its password is asked for, or read from standard input."""
    from node.admin import logins

    store, name = open_node(config, must_exist=True)[1], logins.valid_name(name)
    secret = logins.new_password() if generate else _typed_password()
    logins.add(store, name, role, secret, sees_survival=survival)
    shown = f" The password, shown only now: {secret}" if generate else ""
    print(f"Added {name}, as {role}.{shown}")


@app.command("list")
def list_users(config: ConfigOption = DEFAULT_CONFIG) -> None:
    """List the logins, with their roles."""
    from node.admin import logins

    if users := logins.users(open_node(config, must_exist=True)[1]):
        rows = [[each.name, each.role, "yes" if each.sees_survival else "no"] for each in users]
        print_table(["name", "role", "survival"], rows)
    else:
        print("There is no login. `hyoid users add admin --role administrator` makes one.")


@app.command()
def password(name: Name, generate: Generate = False, config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Set a login's password, and end its sessions."""
    from node.admin import logins

    store = open_node(config, must_exist=True)[1]
    secret = logins.new_password() if generate else _typed_password()
    logins.set_password(store, name, secret)
    shown = f" It is shown only now: {secret}" if generate else ""
    print(f"Changed the password of {name}.{shown}")


@app.command()
def role(
    name: Name,
    new_role: Annotated[UserRole, typer.Argument(metavar="viewer|clinician|administrator")],
    survival: Annotated[bool | None, typer.Option(help=f"{SURVIVAL} Default: as before.")] = None,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Change a login's role, and end its sessions."""
    from node.admin import logins

    logins.set_role(open_node(config, must_exist=True)[1], name, new_role, survival)
    print(f"The role of {name} is now {new_role}.")


@app.command()
def remove(name: Name, config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Remove a login, and end its sessions. Its feedback and audit entries stay."""
    from node.admin import logins

    store = open_node(config, must_exist=True)[1]
    logins.remove(store, name)
    is_last = not any(each.is_administrator for each in logins.users(store))
    print(f"Removed {name}. No administrator is left." if is_last else f"Removed {name}.")


def _typed_password() -> str:
    """A password is never an argument, which other accounts can see and the shell remembers."""
    if sys.stdin.isatty():
        return str(typer.prompt("Password", hide_input=True, confirmation_prompt=True))
    if line := sys.stdin.readline(4096).removeprefix("\ufeff").rstrip("\r\n"):
        return line
    raise HyoidError("Standard input gave no password. Pipe one in, or add --generate.")
