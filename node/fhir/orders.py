"""The request for a study, found by its accession number."""

import re

from handlers.contract.record import Cancer, Order, Section
from node.fhir.chart import Chart
from node.fhir.resources import Entry, latest_moment, wording
from node.fhir.source import escaped
from node.fhir.tumour_sites import cancer_site, icd_10_codes, is_buccal
from node.fhir.vocabulary import Vocabulary

FIELDS = {"status", "intent", "subject", "identifier", "code", "reasonCode", "authoredOn"}
VOID = ("revoked", "entered-in-error")

_IN_DOUBT = re.compile(
    r"rule out|\br/o\b|suspect|suspici|possibl|probabl|query|exclude|concern|\?", re.IGNORECASE
)
_FOLLOW_UP = re.compile(
    r"surveillance|re-?stag|recurren|treatment response|response (assess|to)"
    r"|\b(post|after|s/p)[- ]?(treatment|therapy|radi|chemo|surg|op\b|operat|laryngec|c?RT\b)"
    r"|follow[- ]?up[^;]*(cancer|carcinoma|malignan)|(cancer|carcinoma|malignan)[^;]*follow[- ]?up",
    re.IGNORECASE,
)


def order_in(chart: Chart, accession: str, vocabulary: Vocabulary) -> Order | None:
    if not accession:
        return None
    filters = {"identifier": escaped(accession)}
    for entry in chart.available(Section.ORDER, "ServiceRequest", FIELDS, filters):
        numbers = [each.value for each in entry.resource.identifier or []]
        if accession in numbers and entry.resource.status not in VOID:
            return _order(entry, vocabulary)
    return None


def _order(entry: Entry, vocabulary: Vocabulary) -> Order:
    reasons, placed_at = entry.resource.reasonCode or [], latest_moment(entry.resource.authoredOn)
    cancers = [
        Cancer(
            site=found[0],
            code=f"the order, {found[1]}",
            is_buccal=is_buccal(reason),
            available_at=placed_at,
            source=entry.name,
        )
        for reason in reasons
        if (found := cancer_site(reason, [], vocabulary))
        and not _IN_DOUBT.search(wording(*reasons))
    ]
    coded = (code for reason in reasons for code in icd_10_codes(reason))
    is_follow_up = any(re.match(r"Z08|Z85\.?(21|81)", code) for code in coded)
    return Order(
        cancers=tuple(cancers),
        is_follow_up=is_follow_up
        or bool(_FOLLOW_UP.search(wording(*reasons, entry.resource.code))),
        available_at=placed_at,
        source=entry.name,
    )
