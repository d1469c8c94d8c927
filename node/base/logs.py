"""Sets up logging. A log names a study by its UID, and never names a patient."""

import json
import logging
import traceback
import warnings
from datetime import datetime

SILENCED_LIBRARIES = ("httpx", "httpcore", "pydicom", "pynetdicom", "highdicom", "pypdf")
"""Their log messages may quote patient data."""


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created).astimezone().isoformat("T", "milliseconds")
        origin = {"time": time, "level": record.levelname, "logger": record.name}
        return json.dumps(origin | {"message": record.getMessage()})


def configure_logging(level: int = logging.INFO, log_format: str = "text") -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    if log_format == "json":
        logging.captureWarnings(True)
        for handler in logging.root.handlers:
            handler.setFormatter(_JsonLines())
    logging.getLogger("node").setLevel(level)
    for library in SILENCED_LIBRARIES:
        logger = logging.getLogger(library)
        logger.setLevel(logging.CRITICAL + 1)
        # The level alone is not enough: pydicom sets its own when it is imported, which is later.
        logger.handlers, logger.propagate = [logging.NullHandler()], False
    silence_value_warnings()


def silence_value_warnings() -> None:
    """Hides the DICOM libraries' warnings, which quote invalid values such as a patient's name."""
    warnings.filterwarnings("ignore", module=r"(pydicom|highdicom|pynetdicom)\b")


def without_message(error: BaseException) -> str:
    """Gives an error's type and traceback, but not its message, which may quote patient data."""
    return f"{type(error).__name__}\n{''.join(traceback.format_tb(error.__traceback__))}"
