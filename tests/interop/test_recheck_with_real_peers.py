"""Which real servers go without the recheck of the patient's identity."""

import os
import socket
import subprocess

import needs
import pytest
from driving import gives, wait_for
from orthanc import orthanc

NO_FIND = {"AET": "HYOID", "Host": "127.0.0.1", "Port": 1, "AllowFind": False}


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def beside(node, **changes):
    ports = node.ports["research"], node.config.node.port
    return orthanc(node.config_path.parent, *ports, LuaScripts=[], **changes)


@pytest.mark.parametrize("modalities", [{}, {"hyoid": NO_FIND}])
def test_an_orthanc_that_does_not_allow_queries_gets_results(lone_node, images, modalities):
    node = lone_node()
    with beside(node, DicomModalities=modalities) as pacs:
        status = node.process(images)
        assert (status["state"], len(pacs.get("/instances").json())) == ("delivered", 2)
        assert gives(status, "recheck_no_queries", detail="does not allow C-FIND from HYOID")
        assert "ok    destination research" in node.run("check").stdout


def test_an_orthanc_that_has_stopped_allowing_queries_gets_none(lone_node, images):
    node = lone_node()
    with beside(node) as pacs:
        assert "answers queries" in node.run("check").stdout
        pacs.put("/modalities/hyoid", json=NO_FIND).raise_for_status()
        assert "though it used to" in node.process(images)["reason"]
        assert pacs.get("/instances").json() == []


def test_storescp_gets_results(lone_node, images, tmp_path):
    node = lone_node()
    (folder := tmp_path / "stored").mkdir()
    command = [needs.program("storescp"), "-od", folder, str(port := node.ports["research"])]
    with subprocess.Popen(command, env=os.environ | {"TCP_NODELAY": "1"}) as storescp:
        try:
            wait_for(lambda: is_open(port))
            status = node.process(images)
        finally:
            storescp.terminate()
    assert (status["state"], len(list(folder.iterdir()))) == ("delivered", 2)
    assert gives(status, "recheck_no_queries", detail="does not accept C-FIND")
