"""Debian's Orthanc, set up with the files in config/."""

import json
import os
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx
import needs
from driving import wait_for

from node.demo.peers import free_port

CONFIG = Path(__file__).parents[2] / "config"


@contextmanager
def orthanc(folder, dicom_port, node_port, **changes):
    example = json.loads(re.sub(r"(?m)^\s*//.*", "", (CONFIG / "orthanc.json").read_text()))
    example["DicomModalities"]["hyoid"][2] = node_port
    settings = example | {
        "DicomPort": dicom_port,
        "HttpPort": free_port(),
        "StorageDirectory": str(folder / "orthanc"),
        "LuaScripts": [str(CONFIG / "orthanc-route.lua")],
        "StableAge": 2,
        "JobsHistorySize": 100,
        **changes,
    }
    (folder / "orthanc.json").write_text(json.dumps(settings))
    with (folder / "orthanc.log").open("w") as log:
        command = [needs.program("Orthanc"), folder / "orthanc.json"]
        process = subprocess.Popen(command, stderr=log, env=os.environ | {"TCP_NODELAY": "1"})
    try:
        wait_for(lambda: "Orthanc has started" in (folder / "orthanc.log").read_text(), 30)
        url = f"http://127.0.0.1:{settings['HttpPort']}"
        with httpx.Client(base_url=url, trust_env=False, timeout=120) as client:
            yield client
    finally:
        process.terminate()
        process.wait(60)
