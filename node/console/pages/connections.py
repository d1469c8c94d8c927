"""The Connections page: the checks of `hyoid check`, and the senders that were refused."""

from fastapi import APIRouter, Response

from node.console import connection_status
from node.console.visit import Visit
from node.dicom.admission import Refusal
from node.ingest.remedies import remedy_for
from node.registry.installed import held_notice
from node.storage import audit

MOST_SHOWN = 50
CAUSES = {
    Refusal.UNKNOWN_SENDER: "The sender is not listed in [[sources]]",
    Refusal.TLS: "The sender did not use TLS",
    Refusal.UNKNOWN_TITLE: "The called AE title is not one of this node's",
    Refusal.NO_ROUTE: "No route matches the sender and the called AE title",
    Refusal.BUSY: "Too many senders were connected",
}

router = APIRouter(prefix="/connections")


@router.get("")
def connections(visit: Visit) -> Response:
    refused, config = visit.console.refusals.recent(), visit.config
    return visit.page(
        "connections.html",
        config=config,
        held=held_notice(config, visit.store),
        checks=visit.console.checker.last,
        refused=[(r, remedy_for(r.caller, r.cause, config)) for r in refused[:MOST_SHOWN]],
        not_shown=len(refused[MOST_SHOWN:]),
        causes=CAUSES,
        days=connection_status.DAYS,
    )


@router.get("/checks")
def checks_now(visit: Visit) -> Response:
    return visit.fragment("connections-checks.html", checks=visit.console.checker.last)


@router.post("/checks")
def run_checks(visit: Visit) -> Response:
    visit.console.checker.begin(audit.account())
    visit.audit("checks run")
    return visit.redirect(router.prefix)
