"""Whether the evidence is enough to approve a model, and the approval that follows."""

from dataclasses import dataclass
from datetime import date, datetime, timedelta

from handlers.contract.evidence import Evidence
from models.errors import HyoidError
from node.config.settings import ModelsSection
from node.registry.approvals import REVIEW_DAYS, Approval
from node.registry.evidence import evidence_for
from node.registry.installed import LOCATOR, Registry
from node.registry.model_info import BRIEF, BUILT_IN, CONTOURS, SURVIVAL, ModelInfo
from node.storage import audit, clock
from node.storage.store import Store

REVIEW_DAYS_IF_OVERRIDDEN, MOST_REVIEW_DAYS = 90, 3 * 366
LONGEST_NAME, LONGEST_REASON = 100, 1000
NOT_EVALUATED = "it has not been evaluated on this hospital's patients"
NOTHING_TO_SCORE = "it predicts nothing, so a review at this hospital takes the place of a test"
HOW_TO_REVIEW = {
    CONTOURS: "Run `hyoid analyze` on some of your own contoured studies, and compare the sizes "
    "with your planning system's.",
    BRIEF: "Compare some of its briefs in the console with your patients' charts.",
}


@dataclass(frozen=True)
class ApprovalEligibility:
    """Either the evidence for approving a model, or what is lacking."""

    evidence: Evidence | None = None
    lack: str = ""

    def review_on(self) -> date:
        return date.today() + timedelta(REVIEW_DAYS_IF_OVERRIDDEN if self.lack else REVIEW_DAYS)


def eligibility_of(
    store: Store, settings: ModelsSection, model: ModelInfo, with_locator: ModelInfo | None = None
) -> ApprovalEligibility:
    """The latest evaluation that is large enough decides, so a later bad one always counts.

    It is for an approval with the current locator, unless another is given.
    """
    registry = Registry(store)
    least, locator = settings.cases_per_class, (with_locator or registry.locator()).sha256
    if withdrawn_on := registry.withdrawn_on(model):
        return ApprovalEligibility(lack=f"its results were withdrawn on {withdrawn_on}")
    if model.task in BUILT_IN:
        return ApprovalEligibility(lack=NOTHING_TO_SCORE)
    if not (recorded := evidence_for(store, model.sha256)):
        return ApprovalEligibility(lack=NOT_EVALUATED)
    # A segmenter that failed for one structure has failed, however few had the other structures.
    test = next((e for e in recorded if e.shortfall or not e.why_no_test(least, locator)), None)
    if test is None:
        why = recorded[0].why_no_test(least, locator)
        return ApprovalEligibility(
            lack=f"its last evaluation does not count, as {why}. That was {recorded[0].describe()}"
        )
    if test.shortfall:
        return ApprovalEligibility(
            lack=f"its outlines are below the floor, as {test.shortfall}. "
            f"That was {test.describe()}"
        )
    if not test.beats_chance:
        return ApprovalEligibility(lack=f"it was not shown to beat chance in {test.describe()}")
    if model.task == SURVIVAL and test.calibration_fault is None:
        return ApprovalEligibility(lack=f"its calibration was not checked in {test.describe()}")
    if test.calibration_fault:
        return ApprovalEligibility(
            lack=f"its calibration is not acceptable, as {test.calibration_fault} in "
            f"{test.describe()}. If it is not yet recalibrated, try `hyoid models recalibrate`. "
            "Otherwise, check the cohort or add patients with longer follow-up"
        )
    return ApprovalEligibility(test)


def how_to_move(model: ModelInfo) -> str:
    """For a model that is served with an earlier locator. Empty for any other."""
    if not model.earlier_locator:
        return ""
    check = (
        f"check its results with `hyoid analyze --model {model.task} --config FILE`"
        if model.task in BUILT_IN
        else f"run `hyoid evaluate {model.version} --cohort COHORT --config FILE`"
    )
    return (
        f"{model.name} {model.version} is served with the earlier locator "
        f"{model.earlier_locator[:12]}, which it was approved with. To move it to the current "
        f"locator, {check}, and then approve it again."
    )


def approve(
    store: Store,
    settings: ModelsSection,
    name: str,
    person: str,
    override: str = "",
    review_on: date | None = None,
    back_to_locator: ModelInfo | None = None,
) -> ModelInfo:
    """Approves a model. Without enough evidence, `override` must give a reason.

    Only a rollback gives `back_to_locator`. Any other approval is with the current locator.
    """
    registry = Registry(store)
    model = registry.find(name)
    person, override = (" ".join(each.split()) for each in (person, override))
    if model.task == LOCATOR:
        raise HyoidError("The locator is not approved alone, but with each model that uses it.")
    if not 0 < len(person) <= LONGEST_NAME:
        raise HyoidError(f"Name the person who signs it off, in 1 to {LONGEST_NAME} characters.")
    if len(override) > LONGEST_REASON:
        raise HyoidError(f"The reason for an override may have {LONGEST_REASON} characters.")
    if review_on and not 0 < (review_on - date.today()).days <= MOST_REVIEW_DAYS:
        raise HyoidError("The review date must be after today, and within three years.")
    locator = back_to_locator or registry.locator()
    eligibility = eligibility_of(store, settings, model, locator)
    if eligibility.lack and not override and model.task in BUILT_IN:
        raise HyoidError(
            f'{model.name} {model.version} needs --override "REASON": {eligibility.lack}. '
            f"{HOW_TO_REVIEW[model.task]} Then approve it with an override that says what you "
            "checked."
        )
    if eligibility.lack and not override:
        raise HyoidError(
            f"{model.name} {model.version} cannot be approved: {eligibility.lack}. Score it on "
            "patients that it has not seen, with `hyoid evaluate BUNDLE --cohort COHORT --config "
            'FILE`. Or repeat this command with --override "REASON", to say why it is fit for use.'
        )
    present = next(
        (e for e in registry.models() if e.name == model.name and e.approved_since), None
    )
    if back_to_locator or present == model:
        fallback = registry.approvals(model)[0].fallback
    else:
        fallback = present.sha256 if present else None
    with store.database.reading() as session:
        now = clock.now(session)
    approval = Approval(
        person=person,
        account=audit.account(),
        made_at=datetime.now().astimezone(),
        since=(present and present.approved_since) or now,
        review_on=review_on or eligibility.review_on(),
        evidence=eligibility.evidence.describe() if eligibility.evidence else eligibility.lack,
        override=override if eligibility.lack else "",
        headline=eligibility.evidence.headline if eligibility.evidence else "",
        fallback=fallback,
    )
    return registry.approve(model, approval, locator)


def roll_back(store: Store, settings: ModelsSection, name: str, person: str) -> ModelInfo:
    """Approves again the version that the last approval replaced, even if it is retired."""
    registry = Registry(store)
    given = (a for each in registry.models() if each.name == name for a in registry.approvals(each))
    last = max(given, key=lambda each: each.made_at, default=None)
    if last is None or last.fallback is None:
        raise HyoidError(
            f"No version was replaced by the last approval of {name!r}. To bring one "
            "back, approve it by its version, which `hyoid models list` shows."
        )
    model = registry.find(last.fallback)
    earlier = registry.approvals(model)[0]
    locator = registry.last_locator_of(model) or registry.locator()
    # An override carries over, but covers nothing that has come to light since.
    lack = eligibility_of(store, settings, model, locator).lack
    is_as_before = lack in (NOT_EVALUATED, earlier.evidence)
    grounds = f"rolled back to the approval of {earlier.made_at.date()}" if is_as_before else ""
    review_on = max(earlier.review_on, date.today() + timedelta(1))
    return approve(store, settings, model.sha256, person, grounds, review_on, locator)
