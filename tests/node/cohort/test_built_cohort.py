"""The parts of `hyoid cohort` that need no PACS."""

import re
import shutil
from contextlib import suppress
from datetime import date
from unittest import mock

import ehr
import numpy as np
import openpyxl
import pytest
from ct_forms import by_pydicom, files_of, multi_frame, saved, slices_in, stored_as
from driving import hyoid
from identifiers import planted, secrets_in
from paths import ROOT
from pydicom import Dataset, uid
from samples import as_files, changed, flip_a_byte, tiny_scan

from handlers.catalogue import TASKS
from handlers.contract.identifiers import pseudonym_of
from handlers.kinds.common.seen import Seen
from models.errors import HyoidError
from node.base.rate_limit import RateLimit
from node.cohort import lists, patient_search
from node.cohort.classifier_table import Demands, read_cohort
from node.cohort.folder import EncryptedScan, Folder, is_built_cohort
from node.cohort.images import exam_in
from node.cohort.outcomes import flow_table
from node.cohort.pacs import KEYS
from node.cohort.pseudonyms import pseudonymised, scrubbed
from node.config.destinations import Destination
from node.config.settings import Config
from node.demo import peers
from node.dicom import retrieval
from node.dicom.move_receiver import MoveReceiver
from node.dicom.peer import OversizedStudyError, TransferError
from node.dicom.web import WebPeer
from node.fhir.client import FhirServer
from node.fhir.matching import MatchedPatient
from node.fhir.source import Found
from node.imaging.series_choice import rank_series
from node.storage.keys import SiteKey
from node.training.cache import CacheEntry

STORED = ROOT / "tests/stored/0.5.0/cohort"
STAGING = TASKS["staging"]


def test_a_cohort_of_release_0_5_opens_also_after_its_key_is_rotated(tmp_path):
    key = SiteKey.read(STORED / "keys").rotated(tmp_path)
    assert is_built_cohort(STORED / "built") and not is_built_cohort(STORED)
    cohort = read_cohort(STORED / "built", STAGING, Demands(), key)
    (entry,) = cohort.entries
    assert (cohort.target.name, cohort.ajcc_edition, entry.label) == ("T category", 8, "T2")
    assert (entry.patient_id, entry.study_date) == (
        pseudonym_of("PHANTOM-1", key),
        date(2024, 3, 28),
    )
    assert (entry.record.notes, entry.record.age, entry.record.site) == ("Hoarse.", 64, "larynx")
    assert np.array_equal(slices_in(entry.path.files()), slices_in(as_files(tiny_scan(10))))
    folder = Folder.open(STORED / "built", key)
    assert "-1  no CT is from before" in flow_table(folder.terms, folder.outcomes())


def test_it_says_why_a_cohort_cannot_be_used(tmp_path, key):
    folder, own = shutil.copytree(STORED / "built", tmp_path / "c"), SiteKey.read(STORED / "keys")

    def refusal(task=STAGING, key=own, **demands):
        with pytest.raises(HyoidError) as caught:
            read_cohort(folder, task, Demands(**demands), key).entries[0].path.files()
        return str(caught.value)

    assert "encrypted with another key" in refusal(key=key)
    assert "built for staging" in refusal(TASKS["cartilage"])
    assert "labelled by T category" in refusal(target_name="stage group")
    assert "--classes 'T1,T4'" in refusal(classes=("T1", "T4"))
    assert "cannot be split by site" in refusal(columns=("site_id",))
    with Folder.open(folder, own).locked(), pytest.raises(HyoidError, match="Another build"):
        Folder.open(folder, own).locked().__enter__()
    flip_a_byte(next(folder.glob("scans/*")))
    assert "is damaged" in refusal()
    next(folder.glob("patients/*")).unlink()
    assert "is incomplete" in refusal()
    (folder / "cohort.json").write_text('{"format": 4}')
    assert "a later Hyoid" in refusal()


def test_an_encrypted_scan_s_file_does_not_open_its_prepared_images(tmp_path, key):
    path, own = next(STORED.glob("built/scans/*")), SiteKey.read(STORED / "keys")
    CacheEntry.of(tmp_path, [EncryptedScan(path, own)], "m").write({"pixels": np.ones(3)})
    assert CacheEntry.of(tmp_path, [EncryptedScan(path, own)], "m").read()["pixels"].sum() == 3
    for source in (path, EncryptedScan(path, key)):
        assert CacheEntry.of(tmp_path, [source], "m").read() is None


def with_a_comment(image):
    content = by_pydicom(image, uid.JPEG2000Lossless)
    assert b"Created by OpenJPEG" in content
    return content.replace(b"Created by", b"PLANTED by")


FORMS = {
    "implicit": lambda images: [by_pydicom(e, uid.ImplicitVRLittleEndian) for e in planted(images)],
    "big-endian": lambda images: [by_pydicom(e, uid.ExplicitVRBigEndian) for e in images],
    "JPEG 2000": lambda images: [with_a_comment(each) for each in planted(images)],
    "signed and padded": lambda images: [
        saved(padded(each)) for each in stored_as(images, 12, True)
    ],
    "enhanced": lambda images: [saved(*planted([multi_frame(images)]))],
    "converted": lambda images: [saved(*planted([multi_frame(images, legacy=True, share=False)]))],
    "lossy once": lambda images: [saved(e) for e in changed(images, LossyImageCompression="01")],
    "plain": lambda images: [saved(each) for each in changed(images, ContrastBolusAgent="None")],
}


def padded(image):
    image.add_new("PixelPaddingValue", "SS", -900)
    image.add_new("PixelPaddingRangeLimit", "SS", -200)
    return image


@pytest.mark.parametrize("form", FORMS)
def test_the_allow_list_keeps_the_volume_and_its_technique_alone(form, key):
    images = tiny_scan(ConvolutionKernel=["Hr64", "3"], KVP=100)
    for image in images:  # JPEG 2000 needs a larger image
        image.set_pixel_data(np.tile(image.pixel_array, (2, 2)), "MONOCHROME2", 16)
    files = files_of(FORMS[form](images))
    kept = [pseudonymised(file, "someone", key) for file in files]
    assert not secrets_in(b"".join(kept), "PHANTOM", files[0].header.StudyInstanceUID)
    ((before,), _), ((after,), _) = rank_series(files), rank_series(files_of(kept))
    assert np.array_equal(slices_in(files), slices_in(files_of(kept)))
    assert np.array_equal(before.volume.origins, after.volume.origins)
    assert before.rank()[:7] == after.rank()[:7] and after.is_sharp
    assert after.stack.frames[0].technique.kilovolts == 100


@pytest.mark.parametrize(
    ("note", "left"),
    [
        ("Frau MUELLER-O'Neil, or Müller, is hoarse", "Frau -O' , or , is hoarse"),
        ("MRN12345678, 0012345678 or 1234-5678; 12 mm", "MRN , or ; 12 mm"),
        (
            "Born 3 March 1960 or 03.03.60 or 1960-03-03, seen 3 March 2024",
            "Born or or , seen 3 March 2024",
        ),
        ("Call Ann on 555 0100, at 4 Elm Road. Annual check", "Call on , at . Annual check"),
        ("山田さんは嗄声", "さんは嗄声"),
    ],
)
def test_a_note_loses_what_identifies_the_patient(note, left):
    resource = ehr.patient(
        "0012345678",
        birthDate="1960-03-03",
        name=[{"family": "Müller-O'Neil"}],
        address=[{"line": ["4 Elm Road"]}],
        contact=[{"name": {"given": ["Ann"]}, "telecom": [{"value": "555-0100"}]}],
    )
    (header,) = changed([Dataset()], PatientName="=山田^太郎")
    assert scrubbed(note, MatchedPatient((Found(resource, frozenset()),)), header) == left


@pytest.mark.parametrize(
    "saved_as",
    [
        "007\nab-1\n\n12.0\n007\n",
        "\ufeffLarynx audit;\r\nMRN;Name\r\n007;x\r\n ab-1 ;y\r\n12,0;z\r\n",
        'Name,PatientID\nx,"007"\ny,ab-1\nz,12',
        [["Patient ID"], ["007"], ["ab-1"], [12]],
        [["007"], ["ab-1"], [12]],
    ],
)
def test_a_list_of_patients_as_people_save_it(saved_as, tmp_path):
    if isinstance(saved_as, str):
        (path := tmp_path / "ids.csv").write_text(saved_as, "utf-8", newline="")
    else:
        workbook = openpyxl.Workbook()
        for row in saved_as:
            workbook.active.append(row)
        workbook.save(path := tmp_path / "ids.xlsx")
    assert lists.read_patients(path) == ["007", "12", "ab-1"]


def test_a_table_of_labels_names_all_its_faults(tmp_path):
    path = tmp_path / "labels.csv"
    path.write_text("patient_id,label,AJCC edition\n007,pT4a,8\n7,T4,8\n8,,\n")
    labels = lists.read_labels(path, STAGING, None)
    assert (labels.target.name, labels.by_patient) == ("T category", {"7": ("T4", 8)})
    for written, fault in (("1,ypT4a\n2,T1", "after treatment"), ("1,1\n2,4", "give --target")):
        path.write_text(f"Hospital number,label\n{written}")
        with pytest.raises(HyoidError, match=fault):
            lists.read_labels(path, STAGING, None)
    path.write_text("patient_id,label\n1,yes\n01,no\n2,perhaps\n1.2345E+11,no\n")
    with pytest.raises(HyoidError, match=r"(?s)3: the same patient.*4: label.*5: a spreadsheet"):
        lists.read_labels(path, TASKS["cartilage"], None)


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["survival", "--archive", "pacs"], "--archive is not for survival"),
        (["staging", "--deaths-complete"], "--deaths-complete is not for staging"),
        (["staging", "--bulk", "Group/../Binary"], "Write --bulk as Group/ID"),
        (["segmentation", "--reviewed", "x"], "--reviewed is not for segmentation"),
        (["endoscopy"], "what each photograph shows"),
        (
            ["outlines"],
            r"is not one of staging, cartilage, resectability, segmentation, survival\.$",
        ),
        (["stage"], "not one of staging, cartilage, resectability, segmentation"),
        (["staging", "--search", "http://elsewhere/Condition?a=b"], "FHIR query"),
        (["staging", "--search", "Condition?a=b", "--patients", "x"], "not both"),
        (["staging", "--roi", "primary=GTVp"], "--roi is not for staging"),
        (["segmentation", "--classes", "T1"], "--classes is not for segmentation"),
    ],
)
def test_what_cannot_be_built_is_refused_with_what_to_do(arguments, told):
    with pytest.raises(HyoidError, match=told):
        hyoid("cohort", "build", *arguments, "--dry-run")


def test_a_merged_patient_is_known_by_the_id_in_use_and_sought_under_both():
    link = [{"type": "replaced-by", "other": {"reference": "Patient/new"}}]
    people = [ehr.patient("OLD", id="old", link=link), ehr.patient("NEW", id="new")]
    with ehr.scripted({}, otherwise=ehr.searching(people)) as (url, _):
        settings = ehr.settings(url)
        person = patient_search.person_of(
            patient_search.PatientCandidate("OLD"), FhirServer(settings), settings
        )
    assert [each.patient_id for each in person.identities] == ["NEW", "OLD"]


def test_no_more_begin_in_a_period_than_the_rate_allows():
    now, began, pace = [0.0], [], RateLimit(2, 60)
    clock = mock.Mock(
        monotonic=lambda: now[-1], sleep=lambda seconds: now.append(now[-1] + seconds)
    )
    with mock.patch("node.base.rate_limit.time", clock):
        for _ in range(5):
            pace()
            began.append(now[-1])
            now.append(now[-1] + 10)
    assert began == [0, 10, 60, 70, 120]


def test_a_transfer_counts_only_if_it_is_whole_and_of_what_was_asked(locator):
    images, stranger = tiny_scan(), tiny_scan(1)
    study, series = images[0].StudyInstanceUID, images[0].SeriesInstanceUID

    def fetched(sent, ending=b"--b--", room=2**20):
        parts = (b"--b\r\nContent-Type: application/dicom\r\n\r\n%b\r\n" % saved(e) for e in sent)
        reply = 200, b"".join(parts) + ending, {"Content-Type": 'multipart/related; boundary="b"'}
        with ehr.scripted({}, otherwise=reply) as (url, _):
            peer, delivery = (
                WebPeer(Config(), Destination(name="web", url=url)),
                retrieval.StudyDownload(study),
            )
            delivery.free_bytes = room
            delivery.fetch(lambda each: retrieval.by_web(peer, each), series, len(images))
        return list(delivery.files.values())

    with pytest.raises(HyoidError, match="name different patients"):
        exam_in(fetched(images), "SOMEBODY", locator)
    for sent, ending, told in (
        ([*images[1:], images[1]], b"--b--", "fewer"),
        (images, b"", "cut short"),
        (images + stranger, b"--b--", "not asked for"),
    ):
        with pytest.raises(TransferError, match=told):
            fetched(sent, ending)
    with pytest.raises(OversizedStudyError):
        fetched(images, room=5000)


@pytest.mark.parametrize(
    ("archive", "called", "is_asked_for", "is_taken"),
    [
        ("PACS", "COHORT", True, True),
        ("PACS", "COHORT", False, False),
        ("PACS", "HYOID", True, False),
        ("OTHER", "COHORT", True, False),
    ],
)
def test_the_receiver_takes_only_what_its_pacs_was_asked_for(
    archive, called, is_asked_for, is_taken
):
    (image,), port = tiny_scan(1), peers.free_port()
    destination = Destination(name="archive", ae_title=archive, host="127.0.0.1", port=1)
    receiver = MoveReceiver(Config(destinations=[destination]), destination, "COHORT", port)
    delivery = retrieval.StudyDownload(image.StudyInstanceUID if is_asked_for else "1.2")
    with (
        mock.patch.object(retrieval, "by_move", lambda *_: peers.route([image], port, called)),
        receiver.listening() as retrieve,
        suppress(HyoidError),
    ):
        delivery.fetch(retrieve, image.SeriesInstanceUID, 1)
    assert bool(delivery.files) == is_taken


def test_the_conformance_statement_has_what_a_cohort_asks_for():
    statement = (ROOT / "docs/reference/conformance.md").read_text()
    section = statement.split("## Building a cohort")[1].split("\n## ")[0]
    services = {retrieval.STUDY_ROOT_GET, retrieval.STUDY_ROOT_MOVE, *retrieval.CLASSES}
    assert set(re.findall(r"`(1\.2\.[\d.]+)`", section)) == services
    for level, keys in KEYS.items():
        (row,) = re.findall(rf"\| {level}.*\|(.*)\|", section)
        assert tuple(re.findall(r"`(\w+)`", row)) == keys


def test_a_model_knows_its_patients_by_real_id_and_by_pseudonym_alike(key):
    names = {"7", pseudonym_of("007", key)}
    for learnt in names:
        assert (
            Seen.of_ids([learnt], key).has_id([*names, "8", pseudonym_of("8", key)], key) == names
        )
