"""What a login to the console may do."""

from enum import StrEnum


class Role(StrEnum):
    VIEWER = "viewer"
    ADMINISTRATOR = "administrator"
