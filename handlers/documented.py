"""How a predicted stage compares with the documented one."""

from handlers.contract import tnm
from handlers.contract.record import DocumentedStage


def compare(
    possible: tuple[str, ...], edition: int | None, documented: DocumentedStage
) -> tuple[str, bool]:
    """The comparison in words, and whether it is a disagreement."""
    if documented.value == "TX":
        return "not compared", False
    if edition and documented.ajcc_edition and edition != documented.ajcc_edition:
        return f"not compared: the model follows AJCC {edition}", False
    if tnm.main_division(documented.value) in possible:
        return "agrees" if len(possible) == 1 else "among those not ruled out", False
    if edition and documented.ajcc_edition:
        return "DISAGREES with the prediction", True
    return "differs from the prediction; the AJCC editions may differ", True
