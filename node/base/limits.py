"""Limits on the size of input. Each is well above any real scan of a person."""

from typing import TYPE_CHECKING

from models.errors import HyoidError

if TYPE_CHECKING:
    from handlers.geometry.volume import Volume

MAX_SIDE = 2048
MAX_SLICES = 10_000
MAX_EXTENT_MM = (1200, 1200, 2500)
MAX_PHOTO_PIXELS = 64_000_000
MAX_FILE_BYTES = 2**31 - 2**20
"""Just under what AES-GCM can encrypt in one call."""
WHOLE_FILE_BYTES = 2**25
"""A larger file is read in parts."""
MAX_FILE_FRAMES = 10_000
MAX_FILE_PIXELS = 4_000_000_000
"""Rows x columns x frames. Frames are decoded one at a time, so this bounds time, not memory."""
MAX_INFLATED_BYTES = 512 * 2**20
MAX_SEQUENCE_DEPTH = 64
MAX_SEQUENCE_ITEMS = 500_000
MAX_PLAIN_FIELDS = 50_000
MAX_FIELDS_PER_ITEM = 100
MAX_HEADER_FIELDS = 4_000_000
"""A header may have MAX_PLAIN_FIELDS fields, plus MAX_FIELDS_PER_ITEM an item, up to this total."""
MAX_STUDY_INSTANCES = 50_000
MAX_ZIP_MEMBERS = 200_000
MAX_ZIP_BYTES = 64 * 2**30
MAX_ZIP_RATIO = 100
SMALL_ZIP_BYTES = 256 * 2**20
"""MAX_ZIP_RATIO applies only above this size, because blank images shrink a thousandfold."""
MAX_NIFTI_VOXELS = 800_000_000
MAX_NIFTI_BYTES = 4 * 2**30
MAX_ROIS = 1000
MAX_CONTOURS = 100_000
MAX_SEG_FRAMES = 50_000
MAX_CONTOUR_POINTS = 5_000_000
MAX_CONTOUR_PIXELS = 4_000_000_000
MAX_PLANE_PIXELS = 50_000_000
MAX_MASK_VOXELS = 400_000_000
"""These last four count only the regions of an RTSTRUCT or SEG that are measured."""


def require_human_size(volume: "Volume") -> None:
    low, high = volume.bounds
    if not (high - low <= MAX_EXTENT_MM).all():
        found = " x ".join(f"{mm:.0f}" for mm in high - low)
        most = " x ".join(map(str, MAX_EXTENT_MM))
        raise HyoidError(f"the volume spans {found} mm, and the limit is {most} mm")
