"""The hardware and the versions that a figure was taken with."""

import os
import platform
import re
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import psutil
import torch

from models.errors import HyoidError
from node.bench.processes import LackingError, Process, program

LIBRARIES = ("hyoid", "torch", "monai", "timm", "numpy", "pydicom", "pynetdicom", "highdicom")
IN_MEMORY = ("tmpfs", "ramfs")


def hardware(folder: Path) -> dict[str, str]:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = f"{len(os.sched_getaffinity(0))} cores, {torch.get_num_threads()} threads for PyTorch"
    return {
        "processor": f"{named[1] if named else platform.machine()}; {cores}",
        "memory": f"{psutil.virtual_memory().total / 1e9:.0f} GB",
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else "none",
        "file_system": file_system(folder),
        "system": platform.platform(),
        "load_at_start": f"{os.getloadavg()[0]:.1f}",
    }


def file_system(folder: Path) -> str:
    above = [m for m in psutil.disk_partitions(True) if folder.is_relative_to(m.mountpoint)]
    above.sort(key=lambda mount: len(mount.mountpoint))  # of two at one place, the later counts
    return str(above[-1].fstype) if above else "unknown"


def versions(monai_deploy: Path | None) -> dict[str, str]:
    found = {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}
    for name in ("Orthanc", "storescu"):
        with suppress(LackingError):
            found[name] = _version(name, program(name), "--version")
    if monai_deploy:
        ask = "from importlib.metadata import version; print(version('monai-deploy-app-sdk'))"
        try:
            found["monai-deploy-app-sdk"] = _version("Python", monai_deploy, "-I", "-c", ask)
        except (HyoidError, OSError) as error:
            raise HyoidError(
                f"--monai-deploy: {monai_deploy} is not a Python that has monai-deploy-app-sdk."
            ) from error
    return found


def _version(name: str, *command: str | Path) -> str:
    with Process(name, command) as process:
        process.finish()
        return process.wait_for(r"(?:^| v?)(\d+\.\d[\w.]*|mainline)")[1][1]
