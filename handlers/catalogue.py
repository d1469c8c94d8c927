"""Every clinical question that Hyoid can be given a model for."""

from collections.abc import Callable
from dataclasses import dataclass

from handlers.contract.finding import Question
from handlers.contract.handler import Handler
from handlers.staging import handler as staging
from models.bundle import Bundle


@dataclass(frozen=True)
class HandlerKind:
    question: Question
    """How the question is put while no model is installed for it."""
    load: Callable[[Bundle, Callable[[bytes], bytes]], Handler]


HANDLERS = {"staging": HandlerKind(staging.QUESTION, staging.Staging.load)}
