"""Converts each model that it is given with little memory to spare, and prints what was said."""

import json
import resource
import sys
import time
from pathlib import Path

import numpy as np
import psutil

from models.errors import HyoidError
from models.segmenter.monai.pipeline import load
from models.segmenter.segmenter import TooLargeError
from node.importing import monai_bundle, onnx_segmenter

LONG_SCAN = (1024, 1024, 3000)
ONNX = onnx_segmenter.OnnxOptions(
    channels={"a": 0}, activation="sigmoid", spacing_mm="scan", intensity="hu"
)


def outcome(path):
    if path.is_file():
        converted = onnx_segmenter.convert(path, ONNX)
    else:
        converted = monai_bundle.convert(path, monai_bundle.MonaiOptions(channels={"a": 1}))
    shape = LONG_SCAN if path.name == "long scan" else (100, 100, 100)
    ct, box = np.broadcast_to(np.float32(0), shape), (slice(0, 50),) * 3
    load(converted.plan, converted.files).segment(ct, np.eye(4), box, print)
    return "segmented"


if __name__ == "__main__":
    cap = psutil.Process().memory_info().vms + int(sys.argv[1]) * 2**20
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    said = {}
    for path in map(Path, sys.argv[2:]):
        start = time.process_time()
        try:
            message = outcome(path)
        except (HyoidError, TooLargeError) as error:
            message = str(error)
        said[path.name] = (message, time.process_time() - start)
    print(json.dumps(said))
