"""A clinical question with a model to answer it."""

from typing import Protocol

from handlers.contract.case import Case
from handlers.contract.finding import Finding, Question
from handlers.contract.task import Target
from handlers.geometry.images import Modality


class Handler(Protocol):
    @property
    def target(self) -> Target: ...

    @property
    def question(self) -> Question: ...

    @property
    def modality(self) -> Modality: ...

    def assess(self, case: Case) -> Finding:
        """Does no I/O. Raises NotAssessedError for a case that the model is not meant for."""
        ...
