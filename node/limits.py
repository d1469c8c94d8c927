"""The largest input that is analysed: well above any scan of a person."""

from handlers.contract.volume import Volume
from models.errors import HyoidError

MAX_SIDE = 2048
MAX_SLICES = 10_000
MAX_EXTENT_MM = (1200, 1200, 2500)
MAX_PHOTO_PIXELS = 64_000_000
MAX_FILE_BYTES = 2**31 - 2**20
"""Just under what AES-GCM seals in one call."""


def require_human_size(volume: Volume) -> None:
    low, high = volume.bounds
    if not (high - low <= MAX_EXTENT_MM).all():
        found, most = (
            " x ".join(f"{mm:.0f}" for mm in each) for each in (high - low, MAX_EXTENT_MM)
        )
        raise HyoidError(f"the volume spans {found} mm, and the limit is {most} mm")
