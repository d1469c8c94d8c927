"""`hyoid cohort`, against Debian's Orthanc."""

import csv
import io
import shutil
from datetime import date, timedelta
from pathlib import Path
from unittest import mock

import ehr
import needs
import numpy as np
import pytest
from certificates import Authority
from driving import audit_log, fix_the_key, hyoid, studies, write_config
from hospital import at, days_in, hospital, neck_ct
from identifiers import NAME, NOTE, planted, secrets_in
from pydicom.uid import SecondaryCaptureImageStorage
from samples import as_files, changed, tiny_scan
from stepped_node import locate_once

from handlers.contract.case import Case
from handlers.contract.identifiers import pseudonym_of
from handlers.kinds.common.seen import BY_REAL_IDS, SEEN, Seen
from handlers.questions.staging import TASK
from models.bundle import Bundle
from models.errors import HyoidError
from models.shipped import shipped_bundle
from node.analysis.exams import exam_in_study
from node.cohort.classifier_table import Demands, read_cohort
from node.cohort.folder import Folder
from node.config.settings import load_config
from node.demo.peers import free_port
from node.ingest.listener import Listener
from node.monitoring.drift import traits_of
from node.registry.evidence import evidence_for
from node.storage.keys import SiteKey
from node.storage.store import Store
from node.training.preparing import Preparer

DICOMWEB = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
AWKWARD, DAY = "77123456", date(2024, 12, 20)
YEAR = ("--from", "2024-01-01", "--to", "2024-12-31")


def add_the_awkward_patient(site):
    """Their last CT is not of the neck, and the one before has much beside the series to keep."""
    patient = site.register(
        "T4", at(DAY - timedelta(9), 9), AWKWARD, name=[NAME], birthDate="1958-03-17"
    )
    soft, bone = (
        neck_ct(99, "T4", AWKWARD, at(DAY, 10), kernel, slices=kernel != "BONE")
        for kernel in ("STANDARD", "BONE")
    )
    pictures = tiny_scan(10, SOPClassUID=SecondaryCaptureImageStorage)
    ours = tiny_scan(
        1, SOPClassUID=SecondaryCaptureImageStorage, Manufacturer="Hyoid", Modality="OT"
    )
    study = {key: soft[0].get(key) for key in ("StudyInstanceUID", "StudyDate", "StudyTime")}
    site.upload(patient, planted(changed([*soft, *bone, *pictures, *ours, *tiny_scan(2)], **study)))
    site.upload(patient, planted(tiny_scan(StudyDate="20250103")))
    site.post_pathology(patient, operated_at=at(date(2025, 1, 10), 8))
    site.file(
        patient,
        ehr.document(NOTE, name="before", date=at(DAY, 9).isoformat()),
        ehr.document(
            "The tumour invades the mandible.", name="after", date=at(DAY, 11).isoformat()
        ),
    )
    return patient


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    if not DICOMWEB.exists():
        needs.lacking("Orthanc's DICOMweb plugin")
    folder, node_port, move_port = tmp_path_factory.mktemp("site"), free_port(), free_port()
    modalities = {
        "hyoid": ["HYOID", "127.0.0.1", node_port],
        "cohort": ["HYOID_COHORT", "127.0.0.1", move_port],
    }
    with (
        hospital(folder, node_port, Plugins=[str(DICOMWEB)], DicomModalities=modalities) as site,
        mock.patch("node.analysis.exams.locate", locate_once),
    ):
        site.fill(days_in(2024, 8), several=1, no_scan=1, post_operative=1)
        site.fill(days_in(2025, 2))
        site.awkward, site.move_port = add_the_awkward_patient(site), move_port
        site.register("T1", at(DAY, 9), "LUNG", icd_10="C34.1")
        archives = [("archive", site.dicom_port, False)]
        site.config = write_config(folder / "node", node_port, archives, site.fhir_section)
        fix_the_key(site.config.parent)
        hyoid("init", site.config.parent)
        site.key = SiteKey.read(site.config.with_name("keys"))
        yield site


def build(site, out, *options, config=None):
    quick = ("--config", config or site.config, "--request-rate", 1000)
    return hyoid("cohort", "build", "staging", "--out", out, *quick, *options).stdout


def only(tmp_path, *patient_ids):
    (tmp_path / "ids.csv").write_text("".join(f'"{each}"\n' for each in patient_ids))
    return "--patients", tmp_path / "ids.csv"


def variant(site, name, old="", new="", more=""):
    path = site.config.with_name(name)
    path.write_text(site.config.read_text().replace(old, new) + more)
    return path


def entries(site, folder):
    return {e.patient_id: e for e in read_cohort(folder, TASK, Demands(), site.key).entries}


@pytest.fixture(scope="module")
def early(site):
    out = site.config.with_name("early")
    return out, build(site, out, "--target", "T category", *YEAR)


def test_the_flow_table_counts_everyone_and_who_names_them(site, early):
    folder, printed = early
    assert [" ".join(line.split()) for line in printed.splitlines()[2:9]] == [
        "11 patients found by their diagnosis",
        "-2 the CT is outside --from and --to",
        "-1 the PACS has no CT of the patient",
        "-1 no CT is from before treatment",
        "7 in the cohort",
        "",
        "classes T1: 3, T4: 4",
    ]
    assert hyoid("cohort", "show", folder, "--config", site.config).stdout == printed
    named = hyoid("cohort", "who", folder, "--config", site.config).stdout
    rows = {row["patient_id"]: row for row in csv.DictReader(io.StringIO(named))}
    assert rows["MRN-00007"]["left_out_because"] == "no CT is from before treatment"
    several = entries(site, folder)[pseudonym_of("MRN-00005", site.key)]
    assert several.study_date == days_in(2024, 8)[5]
    assert rows["MRN-00005"]["row"] == str(several.row.number)

    log = audit_log(site.config)
    events = {"cohort begun", "archive searched", "record read", "cohort built"}
    assert events | {"cohort patients named"} < {each["event"] for each in log}
    fetched = {e["study"]: e["series"] for e in log if e["event"] == "study retrieved"}
    images = site.awkward.studies[0]
    volumes = {each.SeriesInstanceUID for each in images if "ConvolutionKernel" in each}
    assert set(fetched[images[0].StudyInstanceUID]) == volumes and len(volumes) == 2
    assert not secrets_in(str(log).encode(), "MRN-")


def test_the_model_gets_what_serving_would_and_no_identifier(site, early, locator, tmp_path):
    folder, _ = early
    entry = entries(site, folder)[pseudonym_of(AWKWARD, site.key)]
    assert (entry.label, entry.study_date, entry.record.age) == ("T4", DAY, 66)
    assert "is hoarse" in entry.record.notes
    assert not any(each in entry.record.notes for each in ("mandible", "T4", "IVA"))

    images, plan = site.awkward.studies[0], TASK.presets["default"].plan
    served = exam_in_study(as_files(images), locator)
    preparer = Preparer(TASK, plan, shipped_bundle("locator"), tmp_path)
    prepared = preparer.prepared(entry.path, None)
    assert np.array_equal(prepared.pixels, TASK.prepare(Case(served.images), plan).pixels)
    assert (prepared.facts.scanner, prepared.facts.traits) == ("Phantom One", traits_of(served))
    assert {(f.header.ConvolutionKernel, f.header.KVP) for f in entry.path.files()} == {
        ("STANDARD", 120)
    }

    uids = [images[0].get(f"{level}InstanceUID") for level in ("Study", "Series", "SOP")]
    encrypted = sorted(folder.rglob("*.sealed"))
    assert len(encrypted) == 1 + 11 + 7
    for path in encrypted:
        plain = site.key.decrypt(path.read_bytes(), f"cohort {path.name}")
        assert not secrets_in(plain + str(path).encode(), "MRN-", "20241220", *uids)
        assert not any(each in path.read_bytes() for each in (b"hoarse", b"STANDARD"))


def test_train_and_evaluate_read_it_and_two_periods_share_nobody(site, early, tmp_path):
    (folder, _), late, model = early, tmp_path / "late", tmp_path / "model"
    # The awkward patient's last CT is in this period, and proves to be of no use.
    build(site, late, "--from", "2025-01-01")
    assert entries(site, late).keys() == {pseudonym_of(f"MRN-0000{n}", site.key) for n in (8, 9)}
    with pytest.raises(HyoidError, match=r"is encrypted\. Give --config"):
        hyoid("train", "staging", "--cohort", folder, "--out", model)
    config = ("--config", site.config)
    hyoid("train", "staging", "--cohort", folder, "--out", model, "--epochs", 1, *config)
    settings = Bundle.read(model).manifest.settings
    assert (settings["target"], settings["ajcc_edition"]) == ("T category", 8)
    evaluate = ("evaluate", model, "--out", tmp_path / "report", *config, "--cohort")
    assert '"n": 2' in hyoid(*evaluate, late, "--json").stdout
    with pytest.raises(HyoidError, match="going by their IDs"):
        hyoid(*evaluate, folder)

    trained = Bundle.read(model)
    by_real_ids = {SEEN: Seen.of_ids(["MRN-00008"], None).model_dump_json().encode()}
    files = {name: trained.contents[name] for name in trained.manifest.files} | by_real_ids
    (keyless := Bundle.assemble(trained.manifest, files)).write(tmp_path / "keyless")
    hyoid("evaluate", tmp_path / "keyless", *evaluate[2:], late)
    store = Store.open(load_config(site.config).node)
    flaws = [evidence_for(store, each.sha256)[0].flaw for each in (trained, keyless)]
    assert flaws == ["", BY_REAL_IDS]


def test_move_and_dicomweb_fetch_the_same_and_the_node_sees_none_of_it(site, early, tmp_path):
    url = f'[[destinations]]\nname = "web"\nurl = "{site.pacs.base_url}/dicom-web"\n'
    both, whom = variant(site, "web.toml", more=url), only(tmp_path, AWKWARD)
    with pytest.raises(HyoidError, match="Give --archive one of: archive, web"):
        build(site, tmp_path / "web", *whom, config=both)
    config = load_config(site.config)
    listener = Listener(config, Store.open(config.node))
    listener.start()
    try:
        build(site, tmp_path / "web", *whom, "--retrieve", "web", config=both)
        move = (*whom, "--retrieve", "move", "--move-port", site.move_port)
        with pytest.raises(HyoidError, match="the node's own AE title"):
            build(site, tmp_path / "move", *move, "--move-ae-title", "HYOID")
        with pytest.raises(HyoidError, match=f"register OTHER at 127.0.0.1:{site.move_port}"):
            build(site, tmp_path / "move", *move, "--move-ae-title", "OTHER")
        build(site, tmp_path / "move", *move)
    finally:
        listener.stop()
    assert not studies(site.config) and not list(config.node.data_dir.glob("spool/*"))
    got, by_web, moved = (
        sorted(f.read() for f in entries(site, each)[pseudonym_of(AWKWARD, site.key)].path.files())
        for each in (early[0], tmp_path / "web", tmp_path / "move")
    )
    assert got == by_web == moved


def test_an_outage_or_an_interruption_leaves_nobody_out(site, tmp_path):
    out, whom = tmp_path / "out", only(tmp_path, "MRN-00000", "MRN-00001", "MRN-00002")
    down = variant(site, "down.toml", f"port = {site.dicom_port}", f"port = {free_port()}")
    with pytest.raises(HyoidError, match=r"(?s)no DICOM service answers.*repeat the command"):
        build(site, out, *whom, config=down)
    for fault, told in (
        (503, "FHIR server cannot be"),
        (403, "2 patients: the treatments"),
    ):

        def failing_after_the_first(request, fault=fault):
            is_first = request.query["patient"] == ["p0"]
            return ehr.searching(site.resources)(request) if is_first else fault

        with (
            mock.patch.dict(site.replies, Procedure=failing_after_the_first),
            pytest.raises(HyoidError, match=told),
        ):
            build(site, out, *whom)
    with (
        mock.patch("node.cohort.images.series_for", side_effect=KeyboardInterrupt),
        pytest.raises(HyoidError, match="Interrupted"),
    ):
        build(site, out, *whom)
    assert "1  in the cohort so far" in hyoid("cohort", "show", out, "--config", site.config).stdout
    with pytest.raises(HyoidError, match="is not finished"):
        entries(site, out)
    with pytest.raises(HyoidError, match="was begun with another --target and --to"):
        build(site, out, *whom, "--to", "2024-06-01", "--target", "stage group")

    before = len(audit_log(site.config))
    assert "3  in the cohort" in build(site, out, *whom)
    assert [e["event"] for e in audit_log(site.config)[before:]].count("study retrieved") == 2
    assert "built before" in build(site, out, *whom)


def test_a_dry_run_checks_whose_each_study_is_and_fetches_nothing(site, tmp_path):
    def operated(patient_id, hour=10, days=5, **header):
        patient = site.register("T1", at(DAY, 0), patient_id, icd_10="C06.0")
        when = {"StudyDate": f"{DAY:%Y%m%d}", "StudyTime": f"{hour}0000" if hour else ""}
        site.upload(patient, tiny_scan(10, **{"PatientID": patient_id} | when | header))
        site.post_pathology(patient, operated_at=at(DAY + timedelta(days), 14))
        return patient

    operated("MRN-0000*", PatientID="SOMEBODY")
    operated("A,B*")
    operated("FEMALE", PatientSex="F")
    operated("FOREIGN", IssuerOfPatientID="NORTH", PatientBirthDate="")
    operated("SAME-DAY", hour=None, days=0)
    operated("LONG-AGO", days=120)
    site.file(operated("UNDATED"), ehr.procedure("Radiotherapy", 1, performedDateTime=None))
    recurrence = {"clinicalStatus": ehr.coded("recurrence"), "name": "again"}
    site.file(operated("RECURRED"), ehr.condition("C06.0", **recurrence))
    whom = only(tmp_path, *(each.id for each in site.patients[-8:]), "7")
    before = len(audit_log(site.config))
    printed = build(site, tmp_path / "out", *whom, "--dry-run")
    assert {" ".join(line.split()) for line in printed.splitlines()[2:10]} == {
        "9 patients listed",
        "-1 no matching patient in the EHR (has a spreadsheet dropped the ID's leading zeros?)",
        "-1 the sex in the EHR contradicts the images",
        "-2 the PACS has no CT of the patient",
        "-1 a treatment has no date",
        "-1 no CT is from before treatment",
        "-1 no CT is from the 90 days before treatment",
        "2 would be fetched; their images may leave out more",
    }
    assert not (tmp_path / "out").exists()
    assert "study retrieved" not in {each["event"] for each in audit_log(site.config)[before:]}


def test_searches_that_a_server_ignores_or_refuses(site, tmp_path):
    everything = ehr.searchset(*(e for e in site.resources if e["resourceType"] == "Condition"))
    nothing = ("--dry-run", "--to", "2000-01-01")
    with mock.patch.dict(site.replies, Condition=everything):
        assert "11  patients found by their" in build(site, tmp_path, *nothing)
    own = build(site, tmp_path, *nothing, "--search", "Condition?code=C34.1&a=1&a=%2B2")
    assert "1  patients found by the search" in own
    assert {"code": ["C34.1"], "a": ["1", "+2"]} in [each.query for each in site.requests]
    with (
        mock.patch.dict(site.replies, Condition=400),
        pytest.raises(HyoidError, match=r"HTTP 400.*--patients FILE"),
    ):
        build(site, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_cartilage_by_a_table_or_a_mapped_code(site, tmp_path):
    patient = site.register("invasion", at(DAY, 0), "=LARYNX", icd_10="C32.0")
    site.add_scan(patient, at(DAY, 10), thickness_mm=3)
    site.upload(
        patient,
        changed(neck_ct(7, "T1", patient.id, at(DAY, 12), slices=True), ContrastBolusAgent="NONE"),
    )
    site.post_pathology(patient, "T4", at(DAY + timedelta(9), 8))
    found = ehr.observation("1-1", "present", issued=at(DAY + timedelta(15), 9).isoformat())
    site.file(patient, found)
    command = ("cohort", "build", "cartilage", "--config")
    with pytest.raises(HyoidError, match='means = "resectability"'):
        hyoid("cohort", "build", "resectability", "--config", site.config, "--dry-run")
    assert "none in a final synoptic report" in hyoid(*command, site.config, "--dry-run").stdout
    code = '[[fhir.codes]]\nsystem = "http://loinc.org"\ncode = "1-1"\nmeans = "cartilage_invasion"'
    mapped = variant(site, "mapped.toml", more=code)
    assert "classes  invasion: 1" in hyoid(*command, mapped, "--dry-run").stdout

    (labels := tmp_path / "labels.csv").write_text("MRN;Label\n=LARYNX;No\nMRN-00000;yes\n")
    printed = hyoid(*command, site.config, "--labels", labels, "--out", tmp_path / "out").stdout
    assert "classes  no invasion: 1" in printed and "not for cancer of the oropharynx" in printed
    folder = Folder.open(tmp_path / "out", site.key)
    (member,) = [each.member for each in folder.outcomes().values() if each.member]
    (file,) = folder.scan_of(member).files()
    assert file.header.SliceThickness == 3 and not member.notes
    who = ("cohort", "who", tmp_path / "out", "--config", site.config)
    with pytest.raises(HyoidError, match="the --labels that it was built with"):
        hyoid(*who)
    assert "\n'=LARYNX,1,no invasion,\n" in hyoid(*who, "--labels", labels).stdout


def test_another_issuers_number_takes_no_label_from_a_table(site, tmp_path):
    patient = site.register("T1", at(DAY, 0), "TWO-NUMBERS")
    (entry,) = (each for each in site.resources if each["id"] == f"p{patient.seed}")
    entry["identifier"].append({"system": "urn:north", "value": "SOMEBODY-ELSE"})
    site.add_scan(patient, at(DAY, 10))
    site.post_pathology(patient, operated_at=at(DAY + timedelta(9), 8))
    (labels := tmp_path / "labels.csv").write_text("patient_id,label\nSOMEBODY-ELSE,T4\n")
    config = variant(site, "north.toml", more='[fhir.issuers]\nNORTH = "urn:north"')
    options = *only(tmp_path, patient.id), "--labels", labels, "--dry-run"
    assert "the table has no label" in build(site, tmp_path / "out", *options, config=config)


def test_over_tls_a_pacs_that_refuses_c_get_is_told_apart(site, tmp_path):
    authority, move_port = Authority(tmp_path / "certificates"), free_port()
    certificate, key = authority.issue("pacs")
    peer = {"Host": "127.0.0.1", "Port": move_port, "UseDicomTls": True, "AllowGet": False}
    with hospital(
        tmp_path,
        move_port,
        DicomTlsEnabled=True,
        DicomTlsCertificate=str(certificate),
        DicomTlsPrivateKey=str(key),
        DicomTlsTrustedCertificates=str(authority.folder / "ca.pem"),
        DicomTlsRemoteCertificateRequired=True,
        DicomModalities={title: peer | {"AET": title} for title in ("HYOID", "HYOID_COHORT")},
    ) as secure:
        secure.fill(days_in(2024, 1))
        extra = secure.fhir_section + authority.section()
        archives = [("archive", secure.dicom_port, False)]
        config = write_config(tmp_path / "node", free_port(), archives, extra)
        shutil.copytree(site.config.with_name("keys"), config.with_name("keys"))
        with pytest.raises(HyoidError, match="allow C-GET for this node there, or use --retrieve"):
            build(site, tmp_path / "out", config=config)
        move = ("--retrieve", "move", "--move-port", move_port)
        assert "1  in the cohort" in build(site, tmp_path / "out", *move, config=config)


def test_twelve_laryngectomies_with_only_synoptic_reports_are_a_cohort_of_twelve(tmp_path):
    with (
        hospital(tmp_path, node_port := free_port()) as site,
        mock.patch("node.analysis.exams.locate", locate_once),
    ):
        for k, day in enumerate(days_in(2024, 12)):
            patient = site.register(("T2", "T4")[k % 2], at(day - timedelta(9), 9), icd_10="C32.9")
            site.add_scan(patient, at(day, 10))
            ago = (date.today() - day).days
            lines = ehr.synoptic(f"pT Category: p{('T3', 'T4a')[k % 2]}", "pN Category: pN0")
            site.file(patient, ehr.report(lines, taken=ago - 14, issued=ago - 21))
        in_prose = site.register("T2", at(day - timedelta(9), 9), icd_10="C32.9")
        site.add_scan(in_prose, at(day, 10))
        told = ehr.document("Final pathology: pT3 pN0.", date=ehr.days_ago(ago - 60))
        site.file(in_prose, told, ehr.procedure("Total laryngectomy", ago - 14))
        archives = [("archive", site.dicom_port, False)]
        site.config = write_config(tmp_path / "node", node_port, archives, site.fhir_section)
        hyoid("init", site.config.parent)
        assert "Only in prose, and so not used: 1 value" in build(site, tmp_path / "cohort")
        sheet, alone = tmp_path / "sheet.csv", ("--dry-run", *only(tmp_path, in_prose.id))
        build(site, "unused", *alone, "--review-sheet", sheet)
        sheet.write_bytes(sheet.read_bytes().replace(b",T3,,", b",T3,yes,"))
        assert "classes  T3: 1" in build(site, "unused", *alone, "--reviewed", sheet)
    folder = Folder.open(tmp_path / "cohort", SiteKey.read(site.config.with_name("keys")))
    labels = sorted(e.member.label for e in folder.outcomes().values() if e.member)
    assert labels == ["T3"] * 6 + ["T4"] * 6
