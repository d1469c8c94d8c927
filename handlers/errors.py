"""How a handler says that it has no answer."""

from handlers.clinical.chart import ChartEntry


class NotAssessedError(Exception):
    """Its message is the reason, as the report prints it after "not assessed:"."""

    def __init__(self, reason: str, entry: ChartEntry | None = None) -> None:
        super().__init__(reason)
        self.entry = entry
        """The entry in the chart that is the cause. The reason itself identifies nobody."""


class OutOfScopeError(NotAssessedError):
    """The model is not for this patient, so its silence is no abstention."""
