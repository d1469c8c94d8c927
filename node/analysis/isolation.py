"""Makes one model's failure that model's "not assessed", and an alert."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from handlers.errors import NotAssessedError
from node.base.logs import without_message
from node.imaging.parsing import UnreadableError
from node.imaging.photos import PhotoError
from node.registry.model_info import ModelInfo
from node.storage import faults
from node.storage.queues import jobs
from node.storage.store import Store

log = logging.getLogger(__name__)

REFUSALS = (NotAssessedError, UnreadableError, PhotoError)
"""These are about the case. Any other error is the model's, or the GPU's."""


class ModelFailedError(NotAssessedError):
    """Its message is fit for a report."""


class NotLoadedError(ModelFailedError):
    """Its alert was raised when it was loaded, with the cause."""


class PostponedError(ModelFailedError):
    """The model is slow, and runs later. That is no fault, and raises no alert."""


@contextmanager
def isolated(model: ModelInfo) -> Iterator[None]:
    try:
        yield
    except REFUSALS:
        raise
    except Exception as error:
        log.error("model %s failed: %s", model.name, without_message(error))
        raise ModelFailedError(f"the model failed ({type(error).__name__})") from error


@contextmanager
def supervised(store: Store, job: jobs.Job, model: ModelInfo) -> Iterator[None]:
    """As `isolated`, in a node's worker, which a model may also kill or hang.

    A study's last ordinary attempt notes each model as it runs. If that attempt ends with one
    still noted, the study gets one more, without that model.
    """
    is_last = job.attempts == jobs.MAX_ATTEMPTS - 1
    if is_last:
        jobs.note_model_in_hand(store, job, model.sha256)
    try:
        if job.attempts >= jobs.MAX_ATTEMPTS and job.model_in_hand == model.sha256:
            raise ModelFailedError("the model stopped the analysis, or took too long")
        with isolated(model):
            yield
    except ModelFailedError as error:
        if not isinstance(error, NotLoadedError | PostponedError):
            cause = f"on study {job.study_uid}, {error}; see the log, and consider retiring it"
            with store.database.writing() as session:
                faults.note(session, model.sha256, cause)
        raise
    else:
        if model.failure:
            with store.database.writing() as session:
                faults.clear_if_old(session, model.sha256)
    finally:
        if is_last:
            jobs.note_model_in_hand(store, job, None)
