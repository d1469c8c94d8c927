"""Reads each path that it is given with little memory to spare, and prints what was said."""

import json
import resource
import sys
from pathlib import Path

import psutil

from models.errors import HyoidError
from node.base.logs import configure_logging
from node.imaging.endoscopy import colour_stills, photo_in
from node.imaging.folders import open_studies
from node.imaging.nifti import is_nifti, read_nifti
from node.imaging.series_choice import rank_series


def outcome(path):
    if is_nifti(path):
        return f"read {read_nifti(path).slice_shape}"
    with open_studies(path) as studies:
        (files,) = studies.values()
        if stills := colour_stills(files):
            return f"read {photo_in(stills[0]).decode().shape}"
        usable, unusable = rank_series(files)
        return f"read {usable[0].volume.decode(0).shape}" if usable else "; ".join(unusable)


if __name__ == "__main__":
    configure_logging()
    cap = psutil.Process().memory_info().vms + int(sys.argv[1]) * 2**20
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    said = {}
    for path in map(Path, sys.argv[2:]):
        try:
            said[path.name] = outcome(path)
        except HyoidError as error:
            said[path.name] = str(error)
        except MemoryError:
            said[path.name] = "out of memory"
    print(json.dumps(said))
