"""Survival cohorts from the EHR: the inputs as they were then, and the follow-up."""

import csv
import io
from dataclasses import replace
from datetime import date, datetime
from unittest import mock

import ehr
import openpyxl
import past_patients as past
import pytest
from past_patients import cancer, day_of, note, on, pathology, seen, stage, treated
from paths import ROOT

from handlers.clinical.facts import FactName
from handlers.clinical.known_facts import Slot
from handlers.clinical.review import to_review
from handlers.contract.evidence import Evidence
from handlers.kinds.survival import SurvivalOptions
from handlers.kinds.survival.training import settings_for
from models.bundle import Bundle
from models.errors import HyoidError
from node.analysis.loading import load_model
from node.cli.options import open_node
from node.cohort.folder import Folder
from node.cohort.followed import FollowedMember, missed_deaths
from node.cohort.outcomes import Terms, flow_table
from node.cohort.patient_search import PatientCandidate
from node.cohort.review import Review
from node.cohort.survival_building import DAYS_A_MONTH, SurvivalContext, enrol_followed
from node.cohort.survival_table import followed_in
from node.fhir.client import FhirServer
from node.fhir.source import Searchset, UnavailableError, entries_of
from node.registry.evidence import latest_calibration
from node.storage import confirmations
from node.storage.keys import SiteKey
from node.training.commands import keep_evidence
from node.training.context import NodeContext

BEFORE, AFTER = "before-treatment", "after-surgery"
IRRADIATED = [cancer(), *stage("cT3", "cN1", "cM0"), treated()]
OPERATED = [cancer("C02.1"), treated("Partial glossectomy", 20)]
REPORT = pathology("pT Category: pT2", "pN Category: pN1", "Perineural Invasion: Present")
STORED = ROOT / "tests/stored/0.11.0/survival-cohort"
STATUS = "http://terminology.hl7.org/CodeSystem/condition-clinical"


class InMemory:
    def __init__(self, resources):
        self.found = list(entries_of(ehr.searchset(*resources)))

    def search(self, kind, _):
        return Searchset([each for each in self.found if each.resource["resourceType"] == kind])

    def read(self, kind, reference):
        for each in self.found:
            if reference in each.references:
                return each
        raise UnavailableError(f"no such {kind}")


@pytest.fixture(scope="module")
def hospital(tmp_path_factory):
    """Operated patients, whose pathology is only in synoptic reports."""
    resources = [each for k in range(32) for each in past.operated(k)]
    folder = tmp_path_factory.mktemp("hospital")
    with past.node_with_ehr(folder, past.indexed(resources)) as (run, _):
        run.store = open_node(run.config)[1]
        yield run


@pytest.fixture
def enrol(hospital):
    def outcome(*resources, review=None, members=(), patient_id="PHANTOM-1", **patient):
        terms, store = Terms(task="survival", target="", archive=""), hospital.store
        source = InMemory([ehr.patient(**patient), *resources])
        review = review or Review(store, None, None)
        context = SurvivalContext(store, terms, ehr.settings(), source, review)
        found = enrol_followed(context, PatientCandidate(patient_id), members).outcome
        return found.member or found.reason

    return outcome


def later_stage():
    summary = {"summary": {"text": "Stage IVC"}, "assessment": [{"reference": "Observation/m"}]}
    return [cancer(stage=[summary]), stage(None, None, "cM1", 400)[0] | {"id": "m"}]


@pytest.mark.parametrize(
    "later",
    [
        [cancer("C78.00", 400, "lung")],
        [cancer("C78.00", 50, "lung")],
        [cancer("C78.00", 400, "lung", onsetDateTime=on(0))],
        [cancer("C02.1", 200, "second"), cancer("C34.1", 100, "third")],
        [
            cancer(
                clinicalStatus=ehr.coded("recurrence", STATUS), note=[{"text": "Lung metastases"}]
            )
        ],
        [cancer(clinicalStatus=ehr.coded("resolved", STATUS), abatementDateTime=on(900))],
        [cancer(stage=[{"summary": {"text": "pT4a"}}])],
        stage("cT4a", "cN2c", "cM1", 60),
        later_stage(),
        [note("Recurrent carcinoma of the larynx with lung metastases, rT4a N2b M1.", 300)],
        [ehr.document(b"?", "image/tiff", date=on(45)), treated("Total laryngectomy", 400)],
        [ehr.observation("89247-1", "3", issued=on(70))],
    ],
)
def test_nothing_from_after_treatment_began_excludes_or_changes_a_patient(enrol, later):
    chart = {each["id"]: each for each in (*IRRADIATED, seen(1000), *later)}.values()
    found = enrol(*chart).baselines[BEFORE]
    assert (found.site, found.t, found.n, found.m) == ("larynx", "T3", "N1", "M0")
    assert (found.results, found.months) == ({}, 1000 / DAYS_A_MONTH)


def test_after_surgery_the_clock_and_the_pathology_are_the_first_operation_s(enrol):
    salvage = [treated("Total glossectomy", 100), pathology("pT Category: pT4a", day=100)]
    member = enrol(*OPERATED, REPORT, *stage("cT1", "cN0"), *salvage, seen(1020))
    after, before = member.baselines[AFTER], member.baselines[BEFORE]
    assert (after.t, after.n, after.results) == ("T2", "N1", {"perineural_invasion": "positive"})
    assert (before.t, before.results) == ("T1", {})
    assert (after.months, before.months) == (1000 / DAYS_A_MONTH, 1020 / DAYS_A_MONTH)


@pytest.mark.parametrize(
    ("moment", "chart", "reason"),
    [
        (BEFORE, [*IRRADIATED, cancer("C78.00", 10, "lung")], "spread to distant sites"),
        (BEFORE, [cancer(), *stage("cT3", "cN1", day=60), treated()], "no clinical T or N"),
        (BEFORE, [*IRRADIATED, treated(day=-200)], "treatment, which has begun"),
        (BEFORE, [cancer(day=700, onsetDateTime=on(0)), *IRRADIATED[1:]], "entered too late"),
        (BEFORE, [cancer(), *stage("cT3", "cN1")], "no contact after the diagnosis"),
        (AFTER, IRRADIATED, "no surgery within 6 months"),
        (AFTER, [*OPERATED, REPORT, treated(day=5)], "other treatment came before"),
        (AFTER, [*OPERATED, note("Final pathology: pT2 pN1.", 35)], "no pathologic T or N"),
    ],
)
def test_a_patient_whom_serving_would_have_refused_is_left_out(enrol, moment, chart, reason):
    member = enrol(*chart)
    assert reason in member.left_out[moment] and moment not in member.baselines


MONTH = day_of(1200).replace(day=1)
MID_MONTH = (MONTH - day_of(0)).days + 14


@pytest.mark.parametrize(
    ("patient", "visits", "days", "died", "is_estimated"),
    [
        ({}, [seen(300), seen(900, "cancelled"), seen(950, "planned")], 300, False, False),
        ({}, [seen(300), seen(9000), seen(900, "entered-in-error")], 300, False, False),
        ({}, [seen(300), seen(900, type=[{"text": "Letter (Out)"}])], 300, False, False),
        ({}, [seen(300, kind="IMP", until=320), seen(310, until=900)], 320, False, False),
        ({"deceasedBoolean": False}, [], 40, False, False),
        ({"deceasedDateTime": on(500)}, [seen(300), seen(600)], 500, True, False),
        ({"deceasedBoolean": True}, [seen(300)], 300, True, True),
        ({"deceasedDateTime": on(9000)}, [seen(300)], 300, True, True),
        ({"deceasedDateTime": "soon"}, [seen(300)], 300, True, True),
        ({"deceasedDateTime": f"{MONTH:%Y-%m}"}, [seen(1500)], MID_MONTH, True, True),
    ],
)
def test_follow_up(enrol, patient, visits, days, died, is_estimated):
    member = enrol(*IRRADIATED, *visits, **patient)
    assert member.baselines[BEFORE].months * DAYS_A_MONTH == pytest.approx(days, abs=1.01)
    assert (member.died, member.is_death_estimated) == (died, is_estimated)
    assert member.is_lost is not died


def test_a_death_before_the_diagnosis_is_left_out(enrol):
    assert "dated before" in enrol(*IRRADIATED, deceasedDateTime=on(-9)).left_out[BEFORE]


def test_linked_charts_are_one_patient_with_the_death_and_the_visits_of_both(enrol):
    def link(other):
        return [{"type": "seealso", "other": {"reference": f"Patient/{other}"}}]

    other = ehr.patient("OTHER", id="q", deceasedBoolean=True, link=link("p"))
    chart = [*IRRADIATED, other, seen(700, subject={"reference": "Patient/q"})]
    member = enrol(*chart, link=link("q"))
    assert member.died and member.baselines[BEFORE].months == 700 / DAYS_A_MONTH
    again = enrol(*chart, link=link("q"), patient_id="OTHER", members=[member.pseudonym])
    assert again == "the patient is in the cohort under another ID"


def test_an_ehr_that_misses_deaths_is_noticed():
    def cohort(died, lost, followed):
        kinds = [(True, False)] * died + [(False, True)] * lost + [(False, False)] * followed
        return [FollowedMember(pseudonym="", died=d, is_lost=gone) for d, gone in kinds]

    assert "30 of 100 patients were lost" in missed_deaths(cohort(15, 30, 55))
    assert not missed_deaths(cohort(40, 30, 30)) and not missed_deaths(cohort(5, 15, 80))


@pytest.mark.parametrize(
    ("status", "told"), [(404, "does not offer Encounter"), (403, "follow-up could not be read")]
)
def test_without_encounters_no_cohort_is_finished(tmp_path, status, told):
    reply = ehr.searching(past.operated(0))
    with (
        past.node_with_ehr(tmp_path, reply, {"Encounter": status}) as (run, _),
        pytest.raises(HyoidError, match=told),
    ):
        run("cohort", "build", "survival", "--out", tmp_path / "cohort")


def test_only_a_survival_cohort_asks_to_read_encounters(hospital):
    key = hospital.config.with_name("keys") / "fhir-login.pem"
    with ehr.scripted({"token": {"access_token": "t"}}) as (url, requests):
        login = {"method": "smart", "client_id": "c", "private_key": key}
        fhir = ehr.settings(url, login=login | {"token_url": f"{url}/token"})
        for kinds in ([], ["Encounter"]):
            FhirServer(fhir, more_kinds=kinds).search("Patient", {})
    scopes = [each.form["scope"][0] for each in requests if each.path == "token"]
    assert ["system/Encounter.read" in each for each in scopes] == [False, True]


def test_once_recalibrated_from_the_ehr_a_chart_in_text_gets_the_coded_chart_s_estimate(
    hospital, tmp_path
):
    cohort, out = tmp_path / "cohort", tmp_path / "ours"
    printed = hospital("cohort", "build", "survival", "--out", cohort)
    assert "32  can be used\n         died: 16\n" in printed
    assert "-32  too few inputs: no clinical T or N category is coded (16 died)" in printed
    assert hospital("cohort", "show", cohort) == printed
    assert "\nMRN00007," in hospital("cohort", "who", cohort)
    assert not any(b"MRN0" in each.read_bytes() for each in cohort.rglob("*.*"))
    with pytest.raises(HyoidError, match="no patients for a model that is used before treatment"):
        hospital("evaluate", "survival-pretreatment", "--cohort", cohort, "--out", tmp_path / "r")
    hospital("models", "recalibrate", "survival-oral", "--cohort", cohort, "--out", out)
    assert latest_calibration(hospital.store, Bundle.read(out).sha256).cases["died"] == 16
    followed = NodeContext(hospital.store).followed(cohort)
    assert settings_for(followed, SurvivalOptions()).moment == AFTER

    lines = ["Pathologic Stage Classification (pTNM, AJCC 8th Edition)", "pT Category: pT3"]
    lines += ["pN Category: pN1", "Perineural Invasion: Present", "Depth of Invasion: 8 mm"]
    shared = [ehr.condition("C02.1"), ehr.document("Ulcer of the left lateral tongue.")]
    in_text = [ehr.report(ehr.synoptic(*lines, operation="Partial glossectomy"))]
    coded = [*ehr.staged("pT3", "pN1", None, 8, True), ehr.procedure("Partial glossectomy", 7)]
    coded += [ehr.observation("92837-4", "present"), ehr.observation("Depth of invasion", 8.0)]
    coded[-1]["valueQuantity"]["code"] = "mm"
    model = load_model(Bundle.read(out), None)
    first, second = (ehr.estimate(model, *shared, *each) for each in (in_text, coded))
    assert first.survival and {"T3", "N1", "perineural invasion"} <= set(first.inputs)
    assert replace(first, assumptions=()) == replace(second, assumptions=())


def test_a_survival_cohort_of_release_0_11_opens():
    folder = Folder.open(STORED / "built", SiteKey.read(STORED / "keys"))
    cohort, flaw = followed_in(folder, AFTER)
    found = sorted((e.facts.t, e.facts.n, e.died, round(e.months, 1)) for e in cohort)
    assert found == [("T1", "N0", False, 2.6), ("T2", "N1", True, 4.4), ("T3", "N2b", False, 2.6)]
    assert "may miss deaths" in flaw and "Warning" in flow_table(folder.terms, folder.outcomes())


def test_a_cohort_that_may_miss_deaths_cannot_support_an_approval(hospital, tmp_path):
    terms, store = Terms(task="survival", target="", archive=""), hospital.store
    stored = Folder.open(STORED / "built", SiteKey.read(STORED / "keys")).outcomes()
    for is_complete in (False, True):
        terms.deaths_complete, out = is_complete, tmp_path / f"{is_complete}"
        folder = Folder.create(out, store.key, terms)
        for name, outcome in stored.items():
            folder.add(name, outcome, ())
        folder.finish()
        context = NodeContext(store)
        assert len(context.followed(out)) == 3
        evidence = Evidence(data="", cases={}, headline="", beats_chance=True, results="")
        evaluation = mock.Mock(evidence=evidence, reads_images=False)
        with mock.patch("node.registry.evidence.keep") as keep:
            keep_evidence(mock.Mock(), evaluation, context)
        assert ("may miss deaths" in keep.call_args.args[-1].flaw) is not is_complete


PROSE = [cancer(), note("Glottic carcinoma, staged as cT3 N1 M0.", 5), treated(), seen(900)]


@pytest.fixture
def reviewing(hospital, enrol, tmp_path):
    """Writes a chart's sheet, lets `fill` answer it, and gives the outcome and what is printed."""

    def rounds(chart, fill, save=None, changed_to=None):
        (sheet := tmp_path / "sheet.csv").unlink(missing_ok=True)
        enrol(*chart, review=(review := Review(hospital.store, None, sheet)))
        list(review.finish(False))
        assert sheet.stat().st_mode & 0o077 == 0
        rounds.written = sheet.read_text("utf-8-sig")
        header, *rows = csv.reader(io.StringIO(rounds.written))
        rows = [dict(zip(header, row, strict=True)) for row in rows]
        filled = [header, *([*(row | fill.get(row["fact"], {})).values()] for row in rows)]
        review = Review(hospital.store, (save or as_csv)(sheet, filled), None)
        return enrol(*changed_to or chart, review=review), "\n".join(review.finish(False))

    return rounds


def as_csv(path, rows, **dialect):
    with path.open("w", newline="") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def as_workbook(path, rows):
    workbook = openpyxl.Workbook()
    for row in (["Review"], [], *rows):
        workbook.active.append([date.fromisoformat(e) if e[4:5] == "-" else e for e in row])
    workbook.save(path := path.with_suffix(".xlsx"))
    return path


def in_capitals(path, rows):
    return as_csv(path, [[each.upper() for each in row] for row in rows], delimiter=";")


ANSWERS = {"cT": {"confirmed": "yes"}, "cN": {"confirmed": "No", "corrected_value": "cN2b"}}


@pytest.mark.parametrize("save", [as_csv, as_workbook, in_capitals])
def test_prose_counts_once_it_is_confirmed_or_corrected_in_the_sheet(reviewing, save):
    member, told = reviewing(PROSE, ANSWERS, save)
    assert (member.baselines[BEFORE].t, member.baselines[BEFORE].n) == ("T3", "N2b")
    assert told.startswith("2 answers") and "lottic" not in reviewing.written
    assert f"PHANTOM-1,cT,DocumentReference/note-5,{day_of(5)},T3,,," in reviewing.written


@pytest.mark.parametrize(
    "changed",
    [
        note("Glottic carcinoma, staged as cT2 N1 M0.", 5),
        note("Supraglottic carcinoma, staged as cT3 N1 M0.", 5),
        note("Glottic carcinoma, staged as cT3 N1 M0.", 6),
    ],
)
def test_an_answer_lapses_if_its_source_has_changed(reviewing, changed):
    member, told = reviewing(PROSE, ANSWERS, changed_to=[PROSE[0], changed, *PROSE[2:]])
    assert not member.baselines and "row 2: its source or its value has changed" in told


@pytest.mark.parametrize(
    ("cells", "told"),
    [
        ({"confirmed": "yes", "read_value": "T2"}, "row 2: fact, read_value or key was changed"),
        ({"confirmed": "yes", "corrected_value": "T2"}, "corrected_value differs"),
        ({"confirmed": "maybe"}, "'maybe' is not yes or no"),
        ({"corrected_value": "T7"}, "cT must be one of"),
        ({}, "has no answers"),
    ],
)
def test_an_unclear_answer_is_refused(reviewing, cells, told):
    with pytest.raises(HyoidError, match=told):
        reviewing(PROSE, {"cT": cells})


def test_pathology_in_a_note_takes_the_operation_s_date_from_the_chart_or_the_sheet(reviewing):
    told, yes = [note("Final pathology: pT2 pN1.", 60), seen(1020)], {"confirmed": "y"}
    member, _ = reviewing([*OPERATED, *told], {"pT": yes, "pN": yes})
    assert member.baselines[AFTER].months == 1000 / DAYS_A_MONTH
    with pytest.raises(HyoidError, match="fill in operation_date"):
        reviewing([OPERATED[0], *told], {"pT": yes})
    _, printed = reviewing([OPERATED[0], *told], {"pT": yes | {"operation_date": on(61)[:10]}})
    assert "row 2: operation_date is after the note" in printed
    yes["operation_date"] = f"{day_of(20):%d %b %Y}"
    assert reviewing([OPERATED[0], *told], {"pT": yes, "pN": yes})[0] == member


def test_a_patient_who_is_left_out_anyway_is_not_on_the_sheet(hospital, enrol, tmp_path):
    review = Review(hospital.store, None, tmp_path / "sheet.csv")
    enrol(*PROSE, cancer("C78.00", 3, "lung"), review=review)
    assert list(review.finish(False)) == ["No value needs a review, so no sheet was written."]


def test_the_console_s_values_count_unless_they_are_about_a_later_examination(enrol):
    slots, now = to_review(ehr.read(*PROSE)), datetime.now().astimezone()
    values = {FactName.T: "T3", FactName.N: "N0", FactName.GRADE: "G3"}
    stored = [(slots[Slot(e)].decide(v, day_of(500), now), "user") for e, v in values.items()]
    with mock.patch.object(confirmations, "of_patient", return_value=stored):
        found = enrol(*PROSE).baselines[BEFORE]
    assert (found.t, found.n, found.results) == ("T3", "N0", {})
