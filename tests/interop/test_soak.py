"""A thousand small studies from sixteen of DCMTK's senders, among ten thousand health checks."""

import os
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import needs
import psutil
from driving import serving, studies, wait_for, write_config
from samples import phantom, save_dicom, tiny_scan

from node.demo import peers
from node.demo.scanner import scan

WAVES, STUDIES, SENDERS, CONNECTS = int(os.environ.get("HYOID_WAVES", 5)), 200, 16, 2000


def test_none_is_refused_or_lost_and_what_the_node_holds_levels_off(tmp_path):
    port, archive_port, storescu = peers.free_port(), peers.free_port(), needs.program("storescu")
    config, sent, held = write_config(tmp_path, port, [("archive", archive_port, True)]), {}, []

    def send(number):
        """In each wave, one goes all the way to the archive, and one as far as the locator."""
        images = scan(phantom().ct) if number == 0 else tiny_scan(12 if number == 1 else 2)
        sent[uid := images[0].StudyInstanceUID] = len(images)
        folder = save_dicom(images, tmp_path / "sent" / uid)
        command = [
            storescu,
            "-R",
            "-aet",
            "PACS",
            "-aec",
            "HYOID",
            "+sd",
            "127.0.0.1",
            str(port),
            folder,
        ]
        subprocess.run(command, check=True, env=os.environ | {"TCP_NODELAY": "1"})

    def knock():
        for _ in range(CONNECTS):
            socket.create_connection(("127.0.0.1", port)).close()

    def is_at_rest():
        time.sleep(1)
        return {each["state"] for each in studies(config)} <= {"delivered", "skipped"}

    with peers.stand_in_pacs(archive_port) as received, serving(config) as process:
        main = psutil.Process(process.pid)
        parts = [main, *main.children()]
        for _ in range(WAVES):
            with ThreadPoolExecutor(SENDERS + 1) as pool:
                knocking = pool.submit(knock)
                list(pool.map(send, range(STUDIES)))
                knocking.result()
            wait_for(is_at_rest, 600)
            held.append(
                {
                    "worker's MiB": max(memory := [each.memory_info().rss >> 20 for each in parts]),
                    "others' MiB": sum(memory) - max(memory),
                    "threads": sum(each.num_threads() for each in parts),
                    "files": sum(each.num_fds() for each in parts),
                }
            )
    print(held)
    assert {each["study_uid"]: each["instances"] for each in studies(config)} == sent
    assert (len(sent), len(received)) == (WAVES * STUDIES, 2 * WAVES)
    assert "WARNING refused" not in config.with_name("serve.log").read_text()
    # The last three waves are 600 studies and 6,000 connects. The worker swings by 90 MiB, up and
    # down, with what torch's allocator keeps of the last phantom.
    for what, slack in {"worker's MiB": 100, "others' MiB": 20, "threads": 4, "files": 12}.items():
        assert held[-1][what] <= held[1][what] + slack, held
