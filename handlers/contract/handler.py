"""A clinical question with a model to answer it."""

from typing import Protocol

from handlers.contract.case import Case
from handlers.contract.finding import Finding, Question


class Handler(Protocol):
    @property
    def question(self) -> Question: ...

    def assess(self, case: Case) -> Finding:
        """Does no I/O. Raises NotAssessedError for a case that the model is not meant for."""
        ...
