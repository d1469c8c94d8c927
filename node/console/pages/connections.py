"""The Connections page."""

from fastapi import APIRouter

router = APIRouter(prefix="/connections")
