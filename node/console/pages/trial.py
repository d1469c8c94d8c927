"""The Try-a-case page."""

from fastapi import APIRouter

router = APIRouter(prefix="/try")
