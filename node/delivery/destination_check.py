"""Proves that a destination stores each kind of result, with those of a test patient."""

from node.config.dicom import Destination
from node.config.settings import Config
from node.delivery.pacs_queries import peer_for
from node.delivery.worker import send_in_a_class_it_takes
from node.report.sample_results import PATIENT_ID, sample_results
from node.storage import audit
from node.storage.store import Store


def send_samples(config: Config, store: Store, destination: Destination) -> str:
    results = sample_results(destination.segmentation)
    study_uid = results[0].StudyInstanceUID
    told = {"study": study_uid, "destination": destination.name, "by": audit.account()}
    audit.record_alone(store, "test sent", **told)
    with peer_for(config, destination).storing() as send:
        stored = [send_in_a_class_it_takes(send, each) for each in results]
    kinds = " and ".join(each.SOPClassUID.name.removesuffix(" Storage") for each in stored)
    return f"stored {kinds} for patient {PATIENT_ID}; view study {study_uid}, and then delete it"
