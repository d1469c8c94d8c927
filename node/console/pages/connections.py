"""The Connections page: the checks of `hyoid check`, and the senders that were refused."""

import time
from typing import Any

from fastapi import APIRouter, Response

from node.console import connection_status
from node.console.peers_now import is_disk_full, peer_lines
from node.console.visit import Visit, Visitor
from node.dicom.admission import Refusal
from node.ingest.remedies import remedy_for
from node.registry.installed import held_notice
from node.storage import audit

MOST_SHOWN = 50
FRESH_SECONDS = 300
"""After this, a check that passed says little about the present."""
CAUSES = {
    Refusal.UNKNOWN_SENDER: "The sender is not listed in [[sources]]",
    Refusal.TLS: "The sender did not use TLS",
    Refusal.WRONG_PORT: "The sender used TLS at the plain port, or plain DICOM at the TLS port",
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
        **_checks(visit),
        is_disk_full=is_disk_full(config, visit.store),
        refused=[(r, remedy_for(r.caller, r.cause, config)) for r in refused[:MOST_SHOWN]],
        not_shown=len(refused[MOST_SHOWN:]),
        causes=CAUSES,
        days=connection_status.DAYS,
    )


@router.get("/checks")
def checks_now(visit: Visit) -> Response:
    return visit.fragment("connections-checks.html", **_checks(visit))


@router.get("/now")
def peers_now(visit: Visit) -> Response:
    return visit.fragment("connections-now.html", peers=peer_lines(visit.config, visit.store))


@router.post("/checks")
def run_checks(visit: Visit) -> Response:
    visit.console.checker.begin(audit.account())
    visit.audit("checks run")
    return visit.redirect(router.prefix)


def _checks(visit: Visitor) -> dict[str, Any]:
    """A check stores nothing, so it can pass while every real result is refused."""
    checks, peers = visit.console.checker.last, list(peer_lines(visit.config, visit.store))
    return {
        "checks": checks,
        "peers": peers,
        "is_failing": any(each.kind == "bad" for each in peers),
        "is_old": bool(checks and time.time() - checks.begun_at > FRESH_SECONDS),
    }
