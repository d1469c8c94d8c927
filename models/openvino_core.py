"""The one place that imports OpenVINO, so that it never reports its use to Intel."""

import sys
from functools import cache
from typing import Any


@cache
def openvino() -> Any:
    """The `openvino` package, without its converter.

    A plain import also imports `openvino.tools.ovc`, which sends an event to Google Analytics and
    writes an identifier under the home folder. No other part uses the telemetry package. None in
    `sys.modules` makes an import fail, and OpenVINO is written to go on without the converter.
    """
    blocked: Any = None
    for name in ("openvino.tools.ovc", "openvino_telemetry"):
        sys.modules.setdefault(name, blocked)
    import openvino

    return openvino


@cache
def core() -> Any:
    """It is given no cache folder, so it writes no compiled model to disk."""
    return openvino().Core()
