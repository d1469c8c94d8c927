"""One model's live figures, beside those of its evaluation, and the alerts that follow."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from enum import StrEnum
from functools import cached_property

from handlers.catalogue import TASKS
from handlers.contract.evidence import Evidence, PredictionOutcome
from handlers.labels import has_label_source
from models.errors import HyoidError
from models.segmenter.settings import SEGMENTATION
from node.monitoring.drift import LEAST_REFERENCE, SCANNER, Comparison, Rise, volume_drift
from node.monitoring.figures import LiveFigures
from node.monitoring.predictions import Predicted, PredictionRecord, latest_predictions
from node.registry.evidence import evidence_for, is_a_test
from node.registry.installed import LOCATOR, Registry
from node.registry.model_info import ModelInfo, ModelState
from node.storage import contacts
from node.storage.contacts import Peering
from node.storage.feedback import Feedback, feedback_on
from node.storage.store import Store

ABSTAINED, WRONG = "no answer", "a wrong answer"
LATEST, FEWEST = 20, 10
"""Abstention or disagreement in over half of the latest studies alerts without a reference."""
WORSE_BY_CHANCE = 0.05


class Alert(StrEnum):
    """The kinds of alert that a model can raise."""

    SCANNER = "scanner"
    PROTOCOL = "protocol"
    PREDICTIONS = "predictions"
    VOLUMES = "volumes"
    ABSTENTION = "abstention"
    ACCURACY = "accuracy"
    EVALUATION = "evaluation"
    FEEDBACK = "feedback"
    PATHOLOGY = "pathology"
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
    opinions: Sequence[Feedback] = ()
    """Oldest first."""
    later_test: str = ""
    """How an evaluation since its approval speaks against it."""
    pathology_fault: str = ""
    """Why the latest look for pathology failed."""

    @property
    def feedback(self) -> tuple[int, int]:
        """How many readers agreed with its findings, and how many disagreed."""
        agreed = sum(each.agrees for each in self.opinions)
        return agreed, len(self.opinions) - agreed

    @property
    def corrections(self) -> Counter[tuple[str, str]]:
        """How often readers gave each right answer, by the model's answer and theirs."""
        judged = (each.finding for each in self.opinions if each.finding.right_answer)
        return Counter((each.answer, each.right_answer) for each in judged)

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
        abstained = [each.label is None for each in self.live.studies]
        if Alert.ABSTENTION not in dict(raised) and (share := _if_most(abstained)):
            raised.append((Alert.ABSTENTION, f"it gave no answer in {share} studies"))
        disputed = {each.study_uid for each in self.opinions if not each.agrees}
        judged = dict.fromkeys(each.study_uid for each in self.opinions)
        if share := _if_most([uid in disputed for uid in judged]):
            raised.append(
                (Alert.FEEDBACK, f"readers disagreed in {share} studies that they judged")
            )
        if self.later_test:
            raised.append((Alert.EVALUATION, self.later_test))
        if self.pathology_fault:
            unknown = f"its accuracy is not being measured, because {self.pathology_fault}"
            raised.append((Alert.PATHOLOGY, unknown))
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
    recorded = evidence_for(store, model.sha256)
    tested = next((e.replies for e in recorded if len(e.replies) >= LEAST_REFERENCE), [])
    is_paired = has_label_source(model.task, target.name)
    looked = contacts.latest(store).get((Peering.READING_PATHOLOGY, ""))
    return Watch(
        model,
        LiveFigures(studies, list(by_patient.values()), classes),
        LiveFigures(tested, [each for each in tested if each.label and each.truth], classes),
        target.positive,
        is_paired,
        left_unpaired,
        gives_outlines=model.task == SEGMENTATION or TASKS[model.task].reads_contours,
        opinions=feedback_on(store, model.version),
        later_test=_against_its_approval(registry, model, recorded),
        pathology_fault=looked.cause if looked and is_paired and studies else "",
    )


def _against_its_approval(registry: Registry, model: ModelInfo, recorded: list[Evidence]) -> str:
    """An evaluation becomes the reference for drift, so a bad one must raise an alert itself."""
    tests = list(filter(is_a_test, recorded))
    if model.state != ModelState.APPROVED or not tests:
        return ""
    grounds = registry.approvals(model)[0].evidence
    if (latest := tests[0]).describe() in grounds:
        return ""
    first = next((each for each in tests if each.describe() in grounds), None)
    if latest.shortfall or not latest.beats_chance:
        fault = "would not allow its approval"
    elif first and _has_more_errors(latest, first):
        fault = f"is worse than the one that it was approved on ({first.headline})"
    else:
        return ""
    advice = "Retire it, or review it and approve it again"
    return f"its evaluation of {latest.made_on} ({latest.headline}) {fault}. {advice}"


def _has_more_errors(later: Evidence, earlier: Evidence) -> bool:
    counts = []
    for each in (later, earlier):
        scored = [reply for reply in each.replies if reply.label and reply.truth]
        counts += [sum(reply.label != reply.truth for reply in scored), len(scored)]
    return bool(counts[1] and counts[3]) and Rise(WRONG, *counts).chance < WORSE_BY_CHANCE


def _if_most(oldest_first: Sequence[bool]) -> str:
    latest = oldest_first[-LATEST:]
    is_most = len(latest) >= FEWEST and 2 * sum(latest) > len(latest)
    return f"{sum(latest)} of the last {len(latest)}" if is_most else ""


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
