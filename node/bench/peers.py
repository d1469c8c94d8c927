"""Orthanc and DCMTK, on the loopback address."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

from models.errors import HyoidError
from node.bench.processes import Process, program
from node.bench.scans import Study, Syntax
from node.demo.peers import LOOPBACK, PACS_AE_TITLE, free_port

PROPOSALS = {Syntax.UNCOMPRESSED: "-x=", Syntax.JPEG_LOSSLESS: "-xs", Syntax.JPEG_2000: "-xv"}
PLAIN_AE_TITLE = "PLAIN"
TELL_OF_EACH = """function OnStoredInstance(id, tags)
  print("stored in " .. tags["StudyInstanceUID"] .. ";")
end"""


def store(study: Study, port: int, called: str, associations: int = 1) -> float:
    """The seconds that storescu takes, from its start to its end."""
    files = study.files
    with ExitStack() as stack:
        senders = [
            stack.enter_context(_storescu(study, port, called, *files[k::associations]))
            for k in range(associations)
        ]
        return max(each.finish() for each in senders) - senders[0].began


def store_and_watch(study: Study, port: int, called: str) -> tuple[float, float]:
    """When storescu began, and when it had the last acknowledgement."""
    with _storescu(study, port, called, "-v", "+sd", study.folder) as sender:
        sender.finish()
    acknowledged = sender.said(r"Received Store Response \(Success\)")
    changed = [
        m for _, m in sender.said("Converting transfer syntax: (.*) -> (.*)") if m[1] != m[2]
    ]
    if changed or len(acknowledged) != len(study.files):
        raise HyoidError("The node did not take every image as it was.")
    return sender.began, acknowledged[-1][0]


def _storescu(study: Study, port: int, called: str, *rest: str | Path) -> Process:
    options = PROPOSALS[study.syntax], "-aet", PACS_AE_TITLE, "-aec", called
    return Process("storescu", [program("storescu"), *options, LOOPBACK, str(port), *rest])


@dataclass(frozen=True)
class Orthanc:
    process: Process
    port: int
    _client: httpx.Client

    def series(self, study_uid: str) -> list[dict[str, Any]]:
        query = {"Level": "Series", "Query": {"StudyInstanceUID": study_uid}, "Expand": True}
        return list(self._client.post("/tools/find", json=query).raise_for_status().json())

    def count(self, study_uid: str) -> int:
        return sum(len(each["Instances"]) for each in self.series(study_uid))

    def stored_at(self, study_uid: str, count: int) -> float:
        """By its own word, so that every sender is timed by one clock and nothing polls."""
        if (has := self.count(study_uid)) != count:
            raise HyoidError(f"Orthanc has {has} results of a study, and should have {count}.")
        return self.process.wait_for(f"stored in {study_uid};", count=count)[0]


@contextmanager
def running_orthanc(folder: Path, tells_of_each: bool) -> Iterator[Orthanc]:
    """With its defaults. It cannot be bound to one address, so it refuses every other."""
    port, http_port = free_port(), free_port()
    (folder / "tell.lua").write_text(TELL_OF_EACH)
    callers = (PACS_AE_TITLE, PLAIN_AE_TITLE, "HYOID")
    settings = {
        "DicomAet": PACS_AE_TITLE,
        "DicomPort": port,
        "HttpPort": http_port,
        "StorageDirectory": str(folder / "orthanc"),
        "LuaScripts": [str(folder / "tell.lua")] * tells_of_each,
        "RemoteAccessAllowed": False,
        "DicomAlwaysAllowEcho": False,
        "DicomAlwaysAllowStore": False,
        "DicomCheckModalityHost": True,
        "DicomModalities": {title: [title, LOOPBACK, port] for title in callers},
    }
    (folder / "orthanc.json").write_text(json.dumps(settings))
    with (
        Process("Orthanc", [program("Orthanc"), folder / "orthanc.json"]) as process,
        httpx.Client(base_url=f"http://{LOOPBACK}:{http_port}", trust_env=False) as client,
    ):
        process.wait_for("Orthanc has started")
        yield Orthanc(process, port, client)
