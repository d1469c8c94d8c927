"""A clinical destination, a chart, and what the destination was told to withdraw."""

from contextlib import contextmanager

import ehr
from stepped_node import SteppedNode

from node.imaging.rejections import evidence_in
from node.registry.installed import open_bundle

INDICATED = "HYOID_OROPHARYNX"
ROW = {"age": "60", "sex": "male", "site": "oropharynx", "t": "T3", "n": "N2b", "m": "M0"}
DIAGNOSED = ehr.as_resources(ROW | {"ajcc_edition": 7, "ecog": "1"})[1:]


@contextmanager
def with_chart(folder, resources, *approved):
    """Its one destination is clinical, and takes survival estimates."""
    reply = lambda _: ehr.searchset(ehr.patient(), *resources)  # noqa: E731
    with ehr.scripted({}, otherwise=reply) as (url, _):
        fhir = f'[fhir]\nbase_url = "{url}"\nidentifier_system = "urn:hyoid:demo"'
        with SteppedNode(folder, f"prognosis = true\n{fhir}", ["clinical"]) as node:
            for each in approved:
                is_shipped = isinstance(each, str)
                node.approve(each if is_shipped else node.registry.install(open_bundle(each)).name)
            node.start_archives()
            yield node


def reassess(node, images):
    node.run("reassess", images[0].StudyInstanceUID)
    node.go_on()
    return node.status()


def rejected(node):
    notes = (each for each in node.received("clinical") if each.Modality == "KO")
    return {uid for note in notes for uid in evidence_in(note)}


def uids(results):
    return {each.SOPInstanceUID for each in results}
