"""The node as its own processes."""

import socket
import subprocess
import zlib

from driving import HYOID, hyoid, serving, studies, wait_for, write_config
from samples import changed, phantom

from node.demo import peers
from node.demo.records import IDENTIFIER_SYSTEM, fhir_resources
from node.demo.scanner import scan
from node.dicom.reading import parse


def is_closed(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def test_a_killed_node_loses_nothing_repeats_nothing_and_leaks_nothing(tmp_path):
    port, archive_port = peers.free_port(), peers.free_port()
    images = changed(scan(phantom().ct), AccessionNumber="ACC99112")
    with peers.stand_in_fhir_server(fhir_resources("T2", 0)) as url:
        fhir = f'[fhir]\nbase_url = "{url}"\nidentifier_system = "{IDENTIFIER_SYSTEM}"'
        config = write_config(tmp_path, port, [("archive", archive_port, True)], fhir, 600)
        with serving(config) as process:
            peers.route(images, port, "HYOID")
            second = subprocess.run([HYOID, "serve", "--config", config], capture_output=True)
            assert b"Another `hyoid serve`" in second.stderr
            process.kill()
            wait_for(lambda: is_closed(port))
        logged = config.with_name("serve.log").read_bytes()

        config.write_text(config.read_text().replace("quiet_seconds = 600", "quiet_seconds = 0"))
        with serving(config) as process:
            wait_for(lambda: "no DICOM service answers" in studies(config)[0]["reason"])
            with peers.stand_in_archive(archive_port) as received:
                wait_for(lambda: studies(config)[0]["state"] == "delivered")
            assert hyoid("health", "--config", config).exit_code == 0
    assert process.returncode == 0
    assert subprocess.run([HYOID, "health", "--config", config]).returncode == 1
    assert studies(config)[0]["instances"] == len(images)
    assert [parse(each).Modality for each in received] == ["SR", "OT"]

    stored = logged + b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert images[0].StudyInstanceUID.encode() in stored
    pixels, result = images[30].PixelData[20000:20064], zlib.compress(received[0], 1)[:64]
    for secret in (b"PHANTOM", b"ACC99112", b"19600101", b"Biopsy", pixels, result):
        assert secret not in stored
