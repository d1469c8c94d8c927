"""The roles of console users. They are here so that `hyoid --help` needs no slow import."""

from enum import StrEnum


class UserRole(StrEnum):
    """Each role may do all that the one before it may.

    A viewer can look and give feedback. A clinician can confirm facts. An administrator can act on
    studies, models and users. Seeing survival estimates is a permission beside the role.
    """

    VIEWER = "viewer"
    CLINICIAN = "clinician"
    ADMINISTRATOR = "administrator"
