"""[[routes]]: which handlers a study gets, and where their results go."""

import pytest
from driving import associate, wait_for
from samples import report_text
from stepped_node import SteppedNode

from node.demo.peers import free_port
from node.registry.installed import open_bundle

SETTINGS = """
[[destinations]]
name = "north"
ae_title = "NORTH"
host = "127.0.0.1"
port = {north}
research = true

[[sources]]
ae_title = "NORTH"
host = "127.0.0.1"

[[routes]]
sender = "NORTH"
called_ae_title = "HYOID"
back_to_sender = true

[[routes]]
sender = "PACS"
called_ae_title = "HYOID_CARTILAGE"
handlers = "Cartilage"
destinations = ["north"]

[[routes]]
sender = "PACS"
destinations = "research"
"""


@pytest.fixture
def routed(tmp_path, staging_bundle):
    north = free_port()
    with SteppedNode(tmp_path, SETTINGS.format(north=north), ["research"]) as node:
        node.ports["north"] = north
        node.registry.install(open_bundle(staging_bundle))
        node.start_archives()
        yield node


def test_results_go_back_to_the_sender_alone(routed, images):
    assert associate(routed, "NORTH", "HYOID_OROPHARYNX").is_rejected
    association = associate(routed, "NORTH", "HYOID")
    assert {association.send_c_store(each).Status for each in images} == {0}
    association.release()
    wait_for(lambda: not routed.open_associations())
    routed.go_on()
    assert (len(routed.reports("north")), routed.received("research")) == (1, [])

    routed.process(images)  # the same study from another sender
    assert [len(routed.reports(name)) for name in routed.ports] == [1, 1]


def test_each_destination_hears_from_the_handlers_of_its_route(routed, images):
    routed.send(images, "HYOID_OROPHARYNX")
    routed.process(images, "HYOID_CARTILAGE")
    (everything,), (cartilage,) = routed.reports("research"), routed.reports("north")
    assert "Assumes known cancer" in report_text(everything)
    assert "throat" in str(everything) and "throat" not in str(cartilage)
    assert "cartilage invasion" in report_text(cartilage)
    assert "Resectability" in report_text(everything)
    assert "Resectability" not in report_text(cartilage)
