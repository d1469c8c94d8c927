"""What a staging model predicts, and how that compares with what is documented."""

from collections.abc import Collection
from dataclasses import dataclass

from handlers.contract import tnm
from handlers.contract.finding import Question
from handlers.contract.record import DocumentedStage, StagePart


@dataclass(frozen=True)
class Target:
    name: str
    question: Question
    part: StagePart | None = None
    caveat: str = ""

    def class_of(self, label: str) -> str | None:
        if self.part is None:
            return " ".join(label.split())
        value = tnm.parse(self.part, label)
        return None if value in (None, "TX") else tnm.main_division(str(value))


STAGE_GROUP = Target(
    "stage group",
    Question("PRED_STAGE", "Predicted stage group"),
    "stage",
    "M not assessed: distant spread is outside this scan.",
)
T_CATEGORY = Target("T category", Question("PRED_T", "Predicted T category"), "t")


def target_named(name: str) -> Target:
    for target in (STAGE_GROUP, T_CATEGORY):
        if name.lower() == target.name.lower():
            return target
    return Target(name, Question("PRED_LABEL", f"Predicted {name}"))


def infer_target(labels: Collection[str]) -> Target:
    """Bare digits could be anything, so they are a stage only when the user says so."""
    for target in (T_CATEGORY, STAGE_GROUP):
        spelt_so = [label for label in labels if target.class_of(label) and not label.isdigit()]
        if len(spelt_so) > len(labels) / 2:
            return target
    return target_named("label")


def compare(label: str, edition: int | None, documented: DocumentedStage) -> tuple[str, bool]:
    """The comparison in words, and whether it is a disagreement."""
    if documented.value == "TX":
        return "not compared", False
    if edition and documented.ajcc_edition and edition != documented.ajcc_edition:
        return f"not compared: the model follows AJCC {edition}", False
    if tnm.main_division(documented.value) == label:
        return "agrees", False
    if edition and documented.ajcc_edition:
        return "DISAGREES with the prediction", True
    return "differs from the prediction; the AJCC editions may differ", True
