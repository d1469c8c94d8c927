"""Finds the order for a study: by accession number or, where orders have none, by date."""

import re
from datetime import date
from functools import partial

from handlers.clinical import terms
from handlers.clinical.chart import Cancer, ChartSection, Order
from handlers.clinical.terms import pattern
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
from node.fhir.terminology.order_reasons import reason_in_words
from node.fhir.terminology.tumour_sites import cancer_site, icd_10_codes, is_buccal
from node.imaging.identity import Identity

FIELDS = {"status", "intent", "subject", "identifier", "code", "reasonCode", "authoredOn"}
VOID = ("revoked", "entered-in-error")
ORDER_LASTS_DAYS = 90

_CT = re.compile(r"\bCT\b|(?i:computed tomograph)")
_IN_DOUBT = pattern(r"rule out|\br/o\b|suspect|suspici|possibl|probabl|query|exclude|concern|\?")
_FOLLOW_UP = pattern(
    r"surveillance|re-?stag|recurren|treatment response|response (assess|to)"
    r"|\b(post|after|s/p)[- ]?(treatment|therapy|radi|chemo|surg|op\b|operat|laryngec|c?RT\b)"
    r"|follow[- ]?up[^;]*(cancer|carcinoma|malignan)|(cancer|carcinoma|malignan)[^;]*follow[- ]?up"
)


def order_in(resources: ChartResources, identity: Identity) -> Order | None:
    if not identity.accession:
        return None
    with resources.tolerating(ChartSection.ORDER):
        found = _requests(resources, identity.accession)
        entries = resources.valid(ChartSection.ORDER, found, FIELDS)
        live = [each for each in entries if each.resource.status not in VOID]
        for entry in live:
            if identity.accession in [each.value for each in entry.resource.identifier or []]:
                return _order(resources, entry)
        if not any(each.resource.identifier for each in entries):
            near = [each for each in live if _may_be_for_the_study(each, identity.studied_on)]
            return _order(resources, near[0]) if len(near) == 1 else None
    return None


def _requests(resources: ChartResources, accession: str) -> list[Found]:
    """Oracle's orders have no identifier, so a search by one is ignored, refused or empty."""
    search = partial(resources.search, ChartSection.ORDER, "ServiceRequest")
    try:
        found = search({"identifier": escaped(accession)})
    except (OutageError, NotAuthorisedError, NotOfferedError):
        raise
    except UnavailableError:
        found = []
    return found or search()


def _may_be_for_the_study(entry: FhirEntry, studied_on: date | None) -> bool:
    name, placed_at = wording(entry.resource.code), earliest_moment(entry.resource.authoredOn)
    is_a_neck_ct = _CT.search(name) and terms.HEAD_AND_NECK.search(name)
    days = (studied_on - placed_at.date()).days if studied_on and placed_at else -1
    return bool(is_a_neck_ct) and 0 <= days <= ORDER_LASTS_DAYS


def _order(resources: ChartResources, entry: FhirEntry) -> Order:
    reasons, placed_at = entry.resource.reasonCode or [], latest_moment(entry.resource.authoredOn)
    certain = [] if _IN_DOUBT.search(wording(*reasons)) else reasons
    resources.reasons += (("the order", entry, each, placed_at) for each in certain)
    year = placed_at.year if placed_at else None
    cancers = tuple(
        Cancer(
            site=found[0],
            code=f"the order, {found[1]}",
            is_buccal=is_buccal(reason),
            available_at=placed_at,
            source=entry.name,
        )
        for reason in certain
        if (found := cancer_site(reason, [], resources.vocabulary, year))
    )
    coded = (code for reason in reasons for code in icd_10_codes(reason))
    is_follow_up = any(re.match(r"Z08|Z85\.?(21|81)", code) for code in coded)
    is_follow_up |= bool(_FOLLOW_UP.search(wording(*reasons, entry.resource.code)))
    in_words = (
        f"{words}, not confirmed" if _IN_DOUBT.search(wording(reason)) else words
        for reason in reasons
        for words in reason_in_words(reason, resources.vocabulary, year)
    )
    return Order(
        cancers=cancers,
        is_follow_up=is_follow_up,
        reasons=tuple(dict.fromkeys(in_words)),
        available_at=placed_at,
        source=entry.name,
    )
