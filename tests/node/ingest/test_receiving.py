import sqlite3
import subprocess
import sys

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from driving import associate, studies, wait_for
from pydicom.uid import ExplicitVRLittleEndian, JPEGBaseline8Bit
from samples import changed, flip_a_byte, tiny_scan

from models.errors import HyoidError
from node.admin.verifying import faults_in
from node.dicom.admission import is_at
from node.imaging.parsing import parse
from node.storage.database.schema import Base
from node.storage.keys import SiteKey
from node.storage.overview import study_statuses
from node.storage.queues import jobs
from node.storage.reasons import Code, Reason
from node.storage.spool_index import catch_up
from node.storage.store import Store


@pytest.mark.parametrize(
    "stranger",
    [{"calling": "OTHER"}, {"calling": "pacs"}, {"source": "127.0.0.2"}, {"called": "ELSEWHERE"}],
)
def test_an_unknown_sender_is_refused(node, stranger):
    assert associate(node, **stranger).is_rejected
    known = associate(node)
    assert known.send_c_echo().Status == 0
    known.release()


def test_sources_may_be_lists_ranges_and_names():
    hosts = ["10.1.2.0/24", "localhost"]
    assert is_at(hosts, "10.1.2.200")
    assert is_at(hosts, "::ffff:10.1.2.200")
    assert is_at(hosts, "127.0.0.1")
    assert not is_at(hosts, "10.1.3.1")


def test_a_sender_is_never_asked_to_compress_with_loss(node):
    association = associate(node, syntaxes=[JPEGBaseline8Bit, ExplicitVRLittleEndian])
    assert association.accepted_contexts[0].transfer_syntax == [ExplicitVRLittleEndian]
    association.release()


@pytest.mark.filterwarnings("ignore")
def test_a_bad_instance_fails_alone(node):
    bad, good = tiny_scan(2)
    bad.StudyInstanceUID = "1.2/../3"
    association = associate(node)
    assert [association.send_c_store(each).Status for each in (bad, good)] == [0xC000, 0]
    association.release()
    assert node.status()["instances"] == 1


def test_an_instance_that_cannot_be_synced_is_not_acknowledged(node, monkeypatch):
    first, second, third = tiny_scan(3)
    association = associate(node)
    assert association.send_c_store(first).Status == 0

    def full(_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", full)
        assert association.send_c_store(second).Status == 0xA700
    assert association.send_c_store(third).Status == 0
    association.release()
    assert spooled_uids(node.store, first) == {first.SOPInstanceUID, third.SOPInstanceUID}


def test_a_study_waits_for_its_association_and_its_quiet_period(node):
    images = tiny_scan(2)
    association = associate(node)
    association.send_c_store(images[0])
    assert jobs.claim_settled_study(node.store, 0) is None
    association.release()
    wait_for(lambda: not node.open_associations())
    assert jobs.claim_settled_study(node.store, 600) is None
    assert jobs.claim_settled_study(node.store, 0) == images[0].StudyInstanceUID
    assert jobs.claim_settled_study(node.store, 0) is None


def test_a_resend_takes_no_more_room(node):
    images = tiny_scan()
    node.send(images)
    sizes = node.store.spool.segment_sizes()
    node.send(images)
    assert node.store.spool.segment_sizes() == sizes
    assert node.status()["instances"] == len(images)


def spooled(store, image):
    job = jobs.read_job(store, image.StudyInstanceUID)
    return [parse(store.spool.read(location)) for location in job.locations]


def spooled_uids(store, image):
    return {each.SOPInstanceUID for each in spooled(store, image)}


def test_a_lost_database_is_rebuilt_from_the_spool_with_the_newest_copies(node, tmp_path):
    images = tiny_scan()
    node.send(images)
    node.send(changed(images, PatientID="CORRECTED"))
    for segment in (node.store.folder / "spool").iterdir():
        with segment.open("ab") as file:
            file.write(b"\0\0\x10\0 a record that was being written")
    (tmp_path / "new").mkdir()
    (node.store.folder / "spool").rename(tmp_path / "new/spool")

    store = Store.open(node.config.node.model_copy(update={"data_dir": tmp_path / "new"}))
    assert "the database was lost" in str(list(faults_in(store)))
    catch_up(store)
    assert [each.PatientID for each in spooled(store, images[0])] == ["CORRECTED"] * len(images)
    assert jobs.claim_settled_study(store, 0) is None  # it may have had its results
    assert study_statuses(store)[0].reasons == (Reason(Code.DATABASE_LOST),)


def test_a_damaged_spool_fails_its_study_and_a_resend_repairs_it(node, monkeypatch):
    monkeypatch.setattr(jobs, "RETRY_SECONDS", 0)
    images = tiny_scan()
    node.send(images)
    (segment,) = (node.store.folder / "spool").iterdir()
    flip_a_byte(segment)
    while node.worker.work_once():
        pass
    assert node.status()["state"] == "failed"
    assert "is damaged" in node.status()["reason"]
    assert node.process(images)["state"] == "skipped"


def test_a_study_that_keeps_killing_the_whole_node_is_set_aside(node):
    node.send(tiny_scan())
    for _ in range(jobs.MAX_INTERRUPTIONS):
        assert jobs.claim_settled_study(node.store, 0)
        jobs.release_all(node.store)
    assert jobs.claim_settled_study(node.store, 0) is None
    assert studies(node.config_path)[0]["state"] == "failed"


def test_the_migrations_make_the_schema_that_the_code_uses(node):
    with node.store.database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_a_database_from_a_newer_release_is_left_alone(node):
    with sqlite3.connect(node.store.folder / "ledger.sqlite") as connection:
        connection.execute("UPDATE alembic_version SET version_num = '999'")
    with pytest.raises(HyoidError, match="newer Hyoid"):
        Store.open(node.config.node)


def test_the_listeners_process_does_not_import_torch():
    code = "import sys, node.cli.main, node.ingest.listener; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_status_does_not_import_numpy(tmp_path):
    config = tmp_path / "hyoid.toml"
    config.write_text('[[destinations]]\nname = "a"\nae_title = "A"\nhost = "127.0.0.1"\nport = 1')
    SiteKey.create(tmp_path / "keys")
    code = "import sys; from node.cli.main import app; app(standalone_mode=False); "
    code += "sys.exit('numpy' in sys.modules)"
    command = [sys.executable, "-c", code, "status", "--config", config]
    assert "results are held" in subprocess.check_output(command, text=True)
