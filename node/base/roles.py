"""The roles of the console's users. The command line needs them before it loads any library."""

from enum import StrEnum


class Role(StrEnum):
    VIEWER = "viewer"
    ADMINISTRATOR = "administrator"
