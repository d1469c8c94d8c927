"""The Models pages."""

from fastapi import APIRouter

router = APIRouter(prefix="/models")
