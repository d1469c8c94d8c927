"""Logging that names studies by UID and never a patient."""

import json
import logging
import traceback
import warnings
from datetime import datetime

QUOTE_PATIENT_DATA = ("httpx", "httpcore", "pydicom", "pynetdicom", "highdicom", "pypdf")


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created).astimezone()
        return json.dumps(
            {
                "time": moment.isoformat(timespec="milliseconds"),
                "level": record.levelname,
                "logger": record.name,
                "message": record.getMessage(),
            }
        )


def configure_logging(level: int = logging.INFO, log_format: str = "text") -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    if log_format == "json":
        logging.captureWarnings(True)
        for handler in logging.root.handlers:
            handler.setFormatter(JsonLines())
    logging.getLogger("node").setLevel(level)
    for library in QUOTE_PATIENT_DATA:
        logger = logging.getLogger(library)
        logger.setLevel(logging.CRITICAL + 1)
        # The level alone is not enough: pydicom sets its own when it is imported, which is later.
        logger.handlers, logger.propagate = [logging.NullHandler()], False
    silence_value_warnings()


def silence_value_warnings() -> None:
    """pydicom and highdicom quote the values that they dislike, and those may be a name."""
    warnings.filterwarnings("ignore", module=r"(pydicom|highdicom|pynetdicom)\b")


def without_message(error: BaseException) -> str:
    """Where an unexpected error arose. Its message is left out, as it may quote a value."""
    return f"{type(error).__name__}\n{''.join(traceback.format_tb(error.__traceback__))}"
