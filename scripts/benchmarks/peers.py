"""Orthanc and DCMTK, on the loopback address."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import httpx
from pydicom.filereader import read_file_meta_info
from pydicom.uid import ExplicitVRLittleEndian, JPEG2000Lossless, JPEGLosslessSV1

from models.errors import HyoidError
from node.bench.context import BenchContext, NotMeasurableError
from node.bench.processes import WatchedProcess
from node.bench.scans import PhantomStudy
from node.demo.peers import LOOPBACK, PACS_AE_TITLE, free_port

PACKAGES = {"Orthanc": "orthanc", "storescu": "dcmtk", "dcmcjpeg": "dcmtk"}
PROPOSALS = {ExplicitVRLittleEndian: "-x=", JPEGLosslessSV1: "-xs", JPEG2000Lossless: "-xv"}
NO_DELAY = {"TCP_NODELAY": "1"}
"""Without this variable, Orthanc and storescu are many times slower."""
PLAIN_AE_TITLE = "PLAIN"
LOG_EACH_INSTANCE = """function OnStoredInstance(id, tags)
  print("stored in " .. tags["StudyInstanceUID"] .. ";" .. (tags["SeriesDescription"] or ""))
end"""


class Syntax(StrEnum):
    """The transfer syntaxes in which a study is timed."""

    UNCOMPRESSED = "uncompressed"
    JPEG_LOSSLESS = "JPEG Lossless"
    JPEG_2000 = "JPEG 2000"


def program(name: str) -> str:
    """Finds a peer. It skips the storescu that pynetdicom installs beside Python."""
    for folder in (*os.get_exec_path(), "/usr/sbin"):
        if found := shutil.which(name, path=folder):
            with Path(found).open("rb") as file:
                if b"pynetdicom" not in file.read(1024):
                    return found
    raise NotMeasurableError(
        f"{name} is not installed. On Debian: apt-get install {PACKAGES[name]}"
    )


def require_peers() -> None:
    """Fails before any slow preparation if DCMTK or Orthanc is not installed."""
    for name in ("storescu", "dcmcjpeg", "Orthanc"):
        program(name)


def versions(monai_deploy: Path | None) -> dict[str, str]:
    """The versions of the peers that are installed."""
    found = {}
    for name in ("Orthanc", "storescu"):
        with suppress(NotMeasurableError):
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
    with WatchedProcess(name, command) as process:
        process.finish()
        return process.wait_for(r"(?:^| v?)(\d+\.\d[\w.]*|mainline)")[1][1]


def study_in(context: BenchContext, syntax: Syntax) -> PhantomStudy:
    """The phantom study. JPEG Lossless needs DCMTK, because pydicom cannot write it."""
    if syntax != Syntax.JPEG_LOSSLESS:
        return context.study(jpeg_2000=syntax == Syntax.JPEG_2000)
    plain, folder = context.study(), Path(tempfile.mkdtemp(dir=context.folder))
    for path in plain.files:
        with WatchedProcess("dcmcjpeg", [program("dcmcjpeg"), path, folder / path.name]) as encoder:
            encoder.finish()
    return PhantomStudy(folder, plain.uid)


def store(study: PhantomStudy, port: int, called: str, associations: int = 1) -> float:
    """Sends the study with storescu, and returns the seconds from its start to its end."""
    files = study.files
    with ExitStack() as stack:
        senders = [
            stack.enter_context(_storescu(study, port, called, *files[k::associations]))
            for k in range(associations)
        ]
        return max(each.finish() for each in senders) - senders[0].began


def store_and_watch(study: PhantomStudy, port: int, called: str) -> tuple[float, float]:
    """Returns when storescu began, and when it had the last acknowledgement."""
    with _storescu(study, port, called, "-v", "+sd", study.folder) as sender:
        sender.finish()
    acknowledged = sender.matches(r"Received Store Response \(Success\)")
    conversions = sender.matches("Converting transfer syntax: (.*) -> (.*)")
    if any(m[1] != m[2] for _, m in conversions) or len(acknowledged) != len(study.files):
        raise HyoidError("The node did not accept every image in its own transfer syntax.")
    return sender.began, acknowledged[-1][0]


def _storescu(study: PhantomStudy, port: int, called: str, *rest: str | Path) -> WatchedProcess:
    proposal = PROPOSALS[read_file_meta_info(study.files[0]).TransferSyntaxUID]
    options = proposal, "-aet", PACS_AE_TITLE, "-aec", called
    command = [program("storescu"), *options, LOOPBACK, port, *rest]
    return WatchedProcess("storescu", command, NO_DELAY)


@dataclass(frozen=True)
class Orthanc:
    """A running Orthanc."""

    process: WatchedProcess
    port: int
    _client: httpx.Client

    def count(self, study_uid: str) -> int:
        """How many instances of the study it holds."""
        query = {"Level": "Instance", "Query": {"StudyInstanceUID": study_uid}}
        try:
            return len(self._client.post("/tools/find", json=query).raise_for_status().json())
        except httpx.HTTPError as error:
            raise HyoidError(f"Orthanc did not answer a query: {error}") from error

    def results(self, study_uid: str) -> list[tuple[float, str]]:
        """Each result's time of arrival and series description.

        The times come from Orthanc's log, so every sender is timed by one clock and nothing polls.
        """
        pattern = f"stored in {study_uid};(.*)"
        if count := self.count(study_uid):
            self.process.wait_for(pattern, count=count)
        return [(at, line[1]) for at, line in self.process.matches(pattern)]


@contextmanager
def running_orthanc(context: BenchContext, port: int, logs_each: bool = True) -> Iterator[Orthanc]:
    """Runs Orthanc with its defaults. It listens on every address, so it refuses other hosts."""
    with tempfile.TemporaryDirectory(dir=context.folder) as name:
        folder, http_port = Path(name), free_port()
        (folder / "log.lua").write_text(LOG_EACH_INSTANCE)
        callers = (PACS_AE_TITLE, PLAIN_AE_TITLE, "HYOID")
        settings = {
            "DicomAet": PACS_AE_TITLE,
            "DicomPort": port,
            "HttpPort": http_port,
            "StorageDirectory": str(folder / "orthanc"),
            "LuaScripts": [str(folder / "log.lua")] if logs_each else [],
            "RemoteAccessAllowed": False,
            "DicomAlwaysAllowEcho": False,
            "DicomAlwaysAllowStore": False,
            "DicomCheckModalityHost": True,
            "DicomModalities": {title: [title, LOOPBACK, port] for title in callers},
        }
        (config := folder / "orthanc.json").write_text(json.dumps(settings))
        with (
            WatchedProcess("Orthanc", [program("Orthanc"), config], NO_DELAY) as process,
            httpx.Client(base_url=f"http://{LOOPBACK}:{http_port}", trust_env=False) as client,
        ):
            process.wait_for("Orthanc has started")
            yield Orthanc(process, port, client)
