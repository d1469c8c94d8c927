"""One model's live figures, beside those of its evaluation, and the alerts that follow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from enum import StrEnum
from functools import cached_property

from handlers.catalogue import TASKS
from handlers.contract.evidence import PredictionOutcome
from handlers.labels import has_label_source
from models.errors import HyoidError
from models.segmenter.settings import SEGMENTATION
from node.monitoring.drift import LEAST_REFERENCE, SCANNER, Comparison, Rise, volume_drift
from node.monitoring.figures import LiveFigures
from node.monitoring.predictions import Predicted, PredictionRecord, latest_predictions
from node.registry.evidence import evidence_for
from node.registry.installed import LOCATOR, Registry
from node.registry.model_info import ModelInfo
from node.storage.feedback import feedback_on
from node.storage.store import Store

ABSTAINED, WRONG = "no answer", "a wrong answer"


class Alert(StrEnum):
    """The kinds of alert that a model can raise."""

    SCANNER = "scanner"
    PROTOCOL = "protocol"
    PREDICTIONS = "predictions"
    VOLUMES = "volumes"
    ABSTENTION = "abstention"
    ACCURACY = "accuracy"
    REVIEW = "review"
    FAILURE = "failure"


@dataclass(frozen=True)
class Check:
    """One test for drift. It has a `rise` if it found one."""

    alert: Alert
    name: str
    comparison: Comparison
    rise: Rise | None


@dataclass(frozen=True)
class Watch:
    """All that monitoring knows of one model."""

    model: ModelInfo
    live: LiveFigures
    evaluated: LiveFigures
    """From its latest evaluation that is large enough. It may be empty."""
    positive: str | None = None
    has_label_source: bool = False
    left_unpaired: int = 0
    """Studies whose truth was known before the prediction, or is of another AJCC edition."""
    gives_outlines: bool = False
    feedback: tuple[int, int] = (0, 0)
    """How many readers agreed with its findings, and how many disagreed."""

    @cached_property
    def structures(self) -> list[str]:
        """Those that it has outlined, live or in its evaluation."""
        studies = (*self.evaluated.studies, *self.live.studies)
        return sorted({name for each in studies for name in each.volumes_ml})

    @cached_property
    def checks(self) -> list[Check]:
        def check(
            alert: Alert, name: str, read: Callable[[PredictionOutcome], str | None], only: str = ""
        ) -> Check:
            both = (self.evaluated, self.live)
            replies = (each.paired if alert == Alert.ACCURACY else each.studies for each in both)
            compared = Comparison.of(*(list(filter(None, map(read, each))) for each in replies))
            return Check(alert, name, compared, compared.rise([only] if only else None))

        def trait(name: str) -> Check:
            alert = Alert.SCANNER if name == SCANNER else Alert.PROTOCOL
            return check(alert, name, lambda reply: reply.traits.get(name))

        def volume(name: str) -> Check:
            both = self.evaluated.volumes_ml(name), self.live.volumes_ml(name)
            drift = volume_drift(*both, len(self.structures))
            return Check(Alert.VOLUMES, f"volume of {name}", *drift)

        errors = [check(Alert.ACCURACY, "errors", _whether_right, WRONG)]
        traits = dict.fromkeys(name for each in self.live.studies for name in each.traits)
        return [
            *map(trait, traits),
            check(Alert.PREDICTIONS, "answer", lambda reply: reply.label),
            check(Alert.ABSTENTION, "abstention", _whether_answered, ABSTAINED),
            *(map(volume, self.structures) if self.gives_outlines else errors),
        ]

    @property
    def alerts(self) -> list[tuple[Alert, str]]:
        raised = [(e.alert, f"{e.name}: {e.rise.describe()}") for e in self.checks if e.rise]
        if (due := self.model.review_on) and due < date.today():
            raised.append((Alert.REVIEW, f"its approval was to be reviewed by {due}"))
        if self.model.failure:
            raised.append((Alert.FAILURE, self.model.failure))
        return raised


def watches(store: Store, models: Sequence[ModelInfo] | None = None) -> list[Watch]:
    """A `Watch` of these models, or of all that run. The locator has one only if it failed."""
    registry = Registry(store)
    chosen = registry.running() if models is None else models
    is_any_followed = any(each.task in TASKS for each in chosen)
    predictions = list(latest_predictions(store)) if is_any_followed else []
    watched = [each for each in chosen if each.task != LOCATOR or each.failure]
    return [_watch(store, registry, each, predictions) for each in watched]


def _watch(
    store: Store, registry: Registry, model: ModelInfo, predictions: list[tuple[str, Predicted]]
) -> Watch:
    nothing = LiveFigures((), (), ())
    if model.task not in TASKS:
        return Watch(model, nothing, nothing)
    try:
        settings = registry.manifest(model).settings
    except HyoidError:
        cause = "its files are damaged or missing; install it again, or retire it"
        return Watch(replace(model, failure=model.failure or cause), nothing, nothing)
    target = TASKS[model.task].target(settings.get("target"), ())
    edition, classes = settings.get("ajcc_edition"), settings.get("classes", [])
    studies, by_patient, left_unpaired = [], {}, 0
    for kept, said in _one_a_study(model, predictions):
        reply = PredictionOutcome(
            **said.model_dump(include=set(PredictionOutcome.model_fields)), traits=kept.traits
        )
        for each in said.structures:
            # People name their contours freely, so only the roles can be compared.
            name = each.role if TASKS[model.task].reads_contours else each.name
            reply.add_volume(name, each.volume_ml)
        studies.append(reply)
        if said.was_known or len({edition, said.ajcc_edition} - {None}) > 1:
            left_unpaired += 1
        elif said.truth:
            by_patient[kept.patient_id, kept.issuer] = reply
    recorded = (each.replies for each in evidence_for(store, model.sha256))
    tested = next((each for each in recorded if len(each) >= LEAST_REFERENCE), [])
    return Watch(
        model,
        LiveFigures(studies, list(by_patient.values()), classes),
        LiveFigures(tested, [each for each in tested if each.label and each.truth], classes),
        target.positive,
        has_label_source(model.task, target.name),
        left_unpaired,
        gives_outlines=model.task == SEGMENTATION or TASKS[model.task].reads_contours,
        feedback=feedback_on(store, model.version),
    )


def _one_a_study(
    model: ModelInfo, predictions: list[tuple[str, Predicted]]
) -> list[tuple[Predicted, PredictionRecord]]:
    """For each study, the last prediction before the truth was known. In order of scan date."""
    chosen: dict[str, tuple[Predicted, PredictionRecord]] = {}
    for study_uid, kept in predictions:
        # A model may give several findings for a study. They come before its abstentions.
        said = next((each for each in kept.findings if each.version == model.version), None)
        if said and not (said.was_known and study_uid in chosen):
            chosen[study_uid] = kept, said
    return sorted(chosen.values(), key=lambda each: each[0].dated)


def _whether_answered(reply: PredictionOutcome) -> str:
    return "an answer" if reply.label else ABSTAINED


def _whether_right(reply: PredictionOutcome) -> str:
    return "a right answer" if reply.label == reply.truth else WRONG
