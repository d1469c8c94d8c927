"""After a full run, nothing that the node wrote shows a patient."""

import base64
import json
import os
import shutil
import zlib

import ehr
import httpx
import pytest
from driving import associate, hyoid, serving, studies, wait_for, write_config
from hl7_peer import Hl7Receiver
from medplum_peer import FhirFront, everything, put
from samples import changed, tiny_scan

from models.errors import HyoidError
from node.config.settings import load_config
from node.demo import peers
from node.demo.records import IDENTIFIER_SYSTEM, fhir_resources
from node.imaging.parsing import parse
from node.storage.keys import DecryptionError, SiteKey
from node.storage.queues import jobs
from node.storage.spool import Spool
from node.storage.store import Store

NAME, ACCESSION = "Quillfeather", "ACC99112"


def spellings(secret):
    """As it is, in hex, in UTF-16, and in base64 at each of its three alignments."""
    yield from (secret, secret.hex().encode(), secret.decode("latin-1").encode("utf-16-le"))
    yield from (base64.b64encode(secret[skip:])[:-4] for skip in range(3))


def leaks(folder, secrets):
    files = {path: path.read_bytes().lower() for path in folder.rglob("*") if path.is_file()}
    return {
        (what, path.name)
        for what, secret in secrets.items()
        for path, content in files.items()
        if any(len(e) > 7 and e.lower() in content + bytes(path).lower() for e in spellings(secret))
    }


def test_a_search_finds_no_patient_but_finds_one_that_is_planted(
    tmp_path, images, staging_bundle, medplum
):
    changed(images, PatientName=f"{NAME}^Neck", AccessionNumber=ACCESSION)
    chart, port, pacs_port = fhir_resources("T2", 0), peers.free_port(), peers.free_port()
    (tmp_path / "tmp").mkdir()
    elsewhere = dict.fromkeys(("TMPDIR", "HOME", "XDG_CACHE_HOME"), str(tmp_path / "tmp"))
    with (
        peers.stand_in_fhir_server(chart) as url,
        peers.stand_in_pacs(pacs_port) as received,
        Hl7Receiver() as interface,
        FhirFront(medplum) as written,
    ):
        put(medplum, ehr.patient())
        # Each first refuses, in words that name the patient.
        interface.script, written.script = ["refuse"], ["refuse"]
        more = "segmentation = true\nprognosis = true\n"
        more += f'[fhir]\nbase_url = "{url}"\nidentifier_system = "{IDENTIFIER_SYSTEM}"'
        more += "".join(
            e.section("research = true\nprognosis = true") for e in (interface, written)
        )
        destinations = [("archive", pacs_port, True)]
        config = write_config(tmp_path, port, destinations, more, node='log_format = "json"')
        settings = load_config(config)
        hyoid("init", tmp_path)
        hyoid("models", "install", staging_bundle, "--config", config)
        with serving(config, env=os.environ | elsewhere):
            # Faults too, as libraries quote the values that they dislike.
            odd = tiny_scan(PatientName=NAME, PixelData=NAME.encode(), PatientSex=ACCESSION)
            bad = tiny_scan(1, PatientName=NAME, StudyInstanceUID=ACCESSION)
            sender = associate(None, port=port)
            assert {sender.send_c_store(each).Status for each in (*odd, *bad)} == {0, 0xC000}
            sender.release()
            peers.route(images, port, "HYOID")
            wait_for(
                lambda: {each["state"] for each in studies(config)} == {"delivered", "skipped"}
            )
            uid = images[0].StudyInstanceUID
            hyoid("withdraw", uid, "--reason", f"{NAME} asked", "--config", config)
            wait_for(lambda: "were withdrawn" in str(studies(config)))
            wait_for(lambda: "is waiting to be sent" not in str(studies(config)))
            hyoid("backup", tmp_path / "backup", "--config", config)
            metrics = httpx.get(
                f"http://127.0.0.1:{settings.console.port}/metrics", trust_env=False
            )
            (tmp_path / "metrics").write_bytes(metrics.content)
            shutil.copytree(tmp_path / "data", tmp_path / "while running")
    (tmp_path / "status").write_text(hyoid("status", "--config", config).stdout)
    assert 'hyoid_instances_received_total{sender="PACS"} 90' in metrics.text
    lines = [json.loads(line) for line in (tmp_path / "serve.log").read_text().splitlines()]
    assert any(uid in line["message"] for line in lines)

    assert NAME in interface.messages[0].raw and interface.messages[-1].status == "C"
    assert {each["status"] for each in everything(medplum, "Observation")} == {"entered-in-error"}

    (note,) = (each for each in chart if each["resourceType"] == "DocumentReference")
    secrets = {
        "name": NAME.encode(),
        "ID": b"PHANTOM-1",
        "accession": ACCESSION.encode(),
        "birth date": b"19600101",
        "note": base64.b64decode(note["content"][0]["attachment"]["data"])[:16],
        "pixels": images[30].PixelData[23000:23064],
        "heatmap": parse(received[2]).pixel_array[370, 380:410].tobytes(),
        "paragraph": interface.messages[0].value("PARAGRAPH")[:48].encode(),
        "packed result": zlib.compress(received[0], 1)[:64],
    }
    assert leaks(tmp_path, secrets) == set()
    for what, secret in secrets.items():
        planted = tmp_path / "tmp/planted"
        for content in (secret, base64.b64encode(b"x" + secret + b"xxx")):
            planted.write_bytes(b"before" + content + b"after")
            is_long_enough = content == secret or len(secret) > 10
            assert not is_long_enough or (what, "planted") in leaks(tmp_path / "tmp", secrets)

    location = jobs.read_job(Store.open(settings.node), uid).locations[0]
    with pytest.raises(DecryptionError):
        Spool(tmp_path / "data/spool", SiteKey(bytes(32))).read(location)
    shutil.rmtree(tmp_path / "keys")
    for command in ("status", "serve", "init"):
        arguments = [tmp_path] if command == "init" else ["--config", config]
        with pytest.raises(HyoidError, match="Restore it from your backup"):
            hyoid(command, *arguments)
    assert not (tmp_path / "keys").exists()
