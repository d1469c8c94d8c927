"""How a predicted stage compares with the documented one."""

from collections.abc import Sequence

from handlers.contract import tnm
from handlers.contract.record import DocumentedStage, StagePart


def unlearnt(part: StagePart | None, classes: Sequence[str]) -> list[str]:
    """The caveat of a model whose cohort lacked some stages, which it then cannot rule out."""
    lacking = [each for each in tnm.USUAL.get(part or "", ()) if each not in classes]
    told = f"Chooses only among {', '.join(classes)}: it cannot find or rule out"
    return [f"{told} {' or '.join(lacking)}."] * bool(lacking)


def compare(
    possible: tuple[str, ...],
    edition: int | None,
    documented: DocumentedStage,
    classes: Sequence[str],
) -> tuple[str, bool]:
    """The comparison in words, and whether it is a disagreement."""
    if documented.value == "TX":
        return "not compared", False
    if edition and documented.ajcc_edition and edition != documented.ajcc_edition:
        return f"not compared: the model follows AJCC {edition}", False
    if (division := tnm.main_division(documented.value)) in possible:
        return "agrees" if len(possible) == 1 else "among those not ruled out", False
    if division not in classes:
        return f"DISAGREES with the prediction, as the model never answers {division}", True
    if edition and documented.ajcc_edition:
        return "DISAGREES with the prediction", True
    return "differs from the prediction; the AJCC editions may differ", True
