"""The roles of console users. They are here so that `hyoid --help` needs no slow import."""

from enum import StrEnum


class UserRole(StrEnum):
    """A viewer can look and give feedback. An administrator can also act on studies and models."""

    VIEWER = "viewer"
    ADMINISTRATOR = "administrator"
