"""Logging that names studies by UID and never a patient."""

import logging
import traceback

from node.dicom.reading import silence_value_warnings

QUOTE_PATIENT_DATA = ("httpx", "httpcore", "pydicom", "pynetdicom", "highdicom", "pypdf")


def configure_logging(level: int = logging.INFO) -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("node").setLevel(level)
    for library in QUOTE_PATIENT_DATA:
        logging.getLogger(library).setLevel(logging.CRITICAL + 1)
    silence_value_warnings()


def without_message(error: BaseException) -> str:
    """Where an unexpected error arose. Its message is left out, as it may quote a value."""
    return f"{type(error).__name__}\n{''.join(traceback.format_tb(error.__traceback__))}"
