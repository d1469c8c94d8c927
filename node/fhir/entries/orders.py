"""The request for a study, by its accession number or, where orders have none, by its date."""

import re
from datetime import date

from handlers.clinical import terms
from handlers.clinical.chart import Cancer, ChartSection, Order
from node.fhir.entries.chart_resources import ChartResources
from node.fhir.resources import FhirEntry, earliest_moment, latest_moment, wording
from node.fhir.source import (
    Found,
    NotAuthorisedError,
    NotOfferedError,
    OutageError,
    UnavailableError,
    escaped,
)
from node.fhir.terminology.tumour_sites import cancer_site, icd_10_codes, is_buccal
from node.fhir.terminology.vocabulary import Vocabulary
from node.imaging.identity import Identity

FIELDS = {"status", "intent", "subject", "identifier", "code", "reasonCode", "authoredOn"}
VOID = ("revoked", "entered-in-error")
ORDER_LASTS_DAYS = 90

_CT = re.compile(r"\bCT\b|(?i:computed tomograph)")
_IN_DOUBT = re.compile(
    r"rule out|\br/o\b|suspect|suspici|possibl|probabl|query|exclude|concern|\?", re.IGNORECASE
)
_FOLLOW_UP = re.compile(
    r"surveillance|re-?stag|recurren|treatment response|response (assess|to)"
    r"|\b(post|after|s/p)[- ]?(treatment|therapy|radi|chemo|surg|op\b|operat|laryngec|c?RT\b)"
    r"|follow[- ]?up[^;]*(cancer|carcinoma|malignan)|(cancer|carcinoma|malignan)[^;]*follow[- ]?up",
    re.IGNORECASE,
)


def order_in(chart: ChartResources, identity: Identity, vocabulary: Vocabulary) -> Order | None:
    if not identity.accession:
        return None
    with chart.tolerating(ChartSection.ORDER):
        entries = chart.valid(ChartSection.ORDER, _requests(chart, identity.accession), FIELDS)
        live = [each for each in entries if each.resource.status not in VOID]
        for entry in live:
            if identity.accession in [each.value for each in entry.resource.identifier or []]:
                return _order(chart, entry, vocabulary)
        if not any(each.resource.identifier for each in entries):
            near = [each for each in live if _may_be_for_the_study(each, identity.studied_on)]
            return _order(chart, near[0], vocabulary) if len(near) == 1 else None
    return None


def _requests(chart: ChartResources, accession: str) -> list[Found]:
    """Oracle's have no identifier. A search by one is ignored, refused, or finds nothing."""
    try:
        if found := chart.search(
            ChartSection.ORDER, "ServiceRequest", {"identifier": escaped(accession)}
        ):
            return found
    except (OutageError, NotAuthorisedError, NotOfferedError):
        raise
    except UnavailableError:
        pass
    return chart.search(ChartSection.ORDER, "ServiceRequest")


def _may_be_for_the_study(entry: FhirEntry, studied_on: date | None) -> bool:
    name, placed_at = wording(entry.resource.code), earliest_moment(entry.resource.authoredOn)
    is_a_neck_ct = _CT.search(name) and terms.HEAD_AND_NECK.search(name)
    days = (studied_on - placed_at.date()).days if studied_on and placed_at else -1
    return bool(is_a_neck_ct) and 0 <= days <= ORDER_LASTS_DAYS


def _order(chart: ChartResources, entry: FhirEntry, vocabulary: Vocabulary) -> Order:
    reasons, placed_at = entry.resource.reasonCode or [], latest_moment(entry.resource.authoredOn)
    certain = [] if _IN_DOUBT.search(wording(*reasons)) else reasons
    chart.reasons += (("the order", entry, each, placed_at) for each in certain)
    cancers = [
        Cancer(
            site=found[0],
            code=f"the order, {found[1]}",
            is_buccal=is_buccal(reason),
            available_at=placed_at,
            source=entry.name,
        )
        for reason in certain
        if (found := cancer_site(reason, [], vocabulary, placed_at.year if placed_at else None))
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
