"""The list of studies."""

from fastapi import APIRouter, Response

from node.console.frame import Visit

router = APIRouter(prefix="/studies")


@router.get("")
def studies(visit: Visit) -> Response:
    return visit.page("studies.html")
