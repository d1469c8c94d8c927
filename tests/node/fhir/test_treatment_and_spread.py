"""Whether a chart shows treatment or distant spread, leaves doubt, or allows an estimate."""

import copy
import random
from datetime import date, datetime, timedelta

import ehr
import pytest
from ehr import (
    OUR_CANCER,
    coded,
    condition,
    days_ago,
    document,
    observation,
    patient,
    procedure,
    read,
    resource,
    staged,
)

from handlers.clinical.spread import spread_of
from handlers.clinical.timing import timing_of
from handlers.errors import NotAssessedError
from models.shipped import shipped_bundle
from node.analysis.loading import load_model
from node.cohort.eligibility import _before_treatment
from node.fhir.resources import LOINC, SNOMED
from node.fhir.terminology.drugs import RXNORM
from node.report.chart_wording import grouping_lines, reading_lines

LARYNX = (condition("C32.0", recordedDate=days_ago(40)), *staged("cT3", "cN1", "cM0", 8))
NO_M = LARYNX[:-1]
P16 = observation("p16", "Positive", focus=OUR_CANCER)
CPT, OPS = "http://www.ama-assn.org/go/cpt", "http://fhir.de/CodeSystem/bfarm/ops"


@pytest.fixture(scope="module")
def handler():
    return load_model(shipped_bundle("survival-pretreatment"), None)


def named(words, name="other", days=20, **more):
    code = words if isinstance(words, dict) else coded("1", SNOMED, words)
    return condition(name=name, code=code, recordedDate=days_ago(days)) | more


def done(code, days=10, **more):
    return procedure("", days, code=code, **more)


def drug(name, kind="MedicationAdministration", status="completed", days=10, **more):
    concept = name if isinstance(name, dict) else {"text": name}
    when = {"effectiveDateTime": days_ago(days)}
    if kind == "MedicationRequest":
        when = {"intent": "order", "authoredOn": days_ago(days)}
    return resource(kind, "drug", status=status, medicationCodeableConcept=concept, **when) | more


def group(value, edition=None, **more):
    method = {"method": {"text": edition}} if edition else {}
    return observation("21908-9", value, focus=OUR_CANCER, **method) | more


def at(site, t="cT2", n="cN1", m=None):
    return (condition(site, recordedDate=days_ago(40)), *staged(t, n, m, None))


def phase(*resources, days=0):
    return timing_of(read(*resources), datetime.now().astimezone() - timedelta(days)).phase


def five_years(handler, *resources):
    try:
        return ehr.estimate(handler, *resources).survival[5].value
    except NotAssessedError:
        return None


UNRELATED = [
    named(coded("E11.9"), "diabetes"),
    named(coded("44054006", SNOMED), "diabetes-by-code"),
    named("Malignant hypertension", "pressure"),
    named("Leukocytosis", "blood"),
    named(coded("F17.211", display="Nicotine dependence, cigarettes, in remission"), "smoking"),
    named("Cancer-related fatigue", "fatigue"),
    named("Family history of metastatic breast cancer", "family"),
    named(coded("Z80.0"), "family-by-code"),
    named("Screening for malignant neoplasm of colon", "screening"),
    named("Secondary hyperparathyroidism", "secondary"),
    named("Recurrent depressive disorder", "mood"),
    named("Secondary malignant neoplasm of lymph nodes of neck", "nodes"),
    named(coded("C77.0") | {"text": "Metastatic squamous carcinoma"}, "nodes-by-code"),
    named(coded("C78.0"), "refuted", verificationStatus=coded("refuted", "any")),
    named("Chronic kidney disease", "kidney", stage=[{"summary": {"text": "Stage 4"}}]),
    named(coded("999", "urn:local"), "long-ago", 3000),
    *(
        procedure(name, days, id=f"p{number}")
        for number, (name, days) in enumerate(
            [
                ("Total knee replacement", 20),
                ("Laparoscopic cholecystectomy", 25),
                ("Phacoemulsification of cataract", 15),
                ("Excision of lipoma of back", 12),
                ("Microlaryngoscopy with biopsy", 30),
                ("Ultrasound-guided core biopsy of neck node", 28),
                ("PET-CT, skull base to thigh", 9),
                ("Extraction of teeth prior to radiotherapy", 4),
                ("Insertion of port for chemotherapy", 3),
                ("Consultation for chemotherapy and radiotherapy", 5),
                ("Medication reconciliation", 2),
                ("Speech and language therapy", 2),
                ("Sublingual immunotherapy", 2),
                ("Something that nobody knows", 2000),
            ]
        )
    ),
    done(coded("99214", CPT), id="visit"),
    done(coded("77301", CPT), id="imrt-plan"),
    procedure(
        "Tonsillectomy", id="childhood", performedDateTime=None, performedString="as a child"
    ),
    procedure("Radiotherapy", id="not-done", status="not-done"),
    drug("Metformin 500 mg", id="metformin"),
    drug("Methotrexate 10 mg weekly", "MedicationStatement", "active", id="methotrexate"),
    drug("Morphine", id="morphine", reasonReference=OUR_CANCER),
    drug("Cisplatin", "MedicationRequest", "completed", intent="plan", id="planned"),
    drug("Cisplatin", "MedicationRequest", "stopped", intent="proposal", id="proposed"),
    drug("Cisplatin", "MedicationRequest", "active", id="ordered"),
    observation("718-7", 13.5),
    observation("1287652008", 0, valueInteger=None, valueBoolean=False),
    document(
        "Type 2 diabetes. Knee replacement 2019. Father had lung cancer with brain metastases and "
        "radiotherapy.\nNo prior radiation. CT chest: no metastases.\nPlan: chemoradiation.",
        name="clinic",
    ),
    document(b"II*", "image/tiff", "card", type={"text": "Insurance card"}),
    document(b"II*", "image/tiff", "old-scan", date=days_ago(3000)),
]
TREATED = [
    [named("Hairy leukoplakia of tongue"), procedure("VMAT", 10)],
    [named("Malignant otitis externa"), named("Fear of cancer", "fear"), drug("Cisplatin")],
    [named("Squamous cell carcinoma"), procedure("Proton beam therapy")],
    [named(coded("Z85.46"), days=2000), procedure("Radiotherapy")],
    [procedure("Biopsy of tongue followed by resection of floor of mouth")],
    [procedure("Microlaryngoscopy and laser excision of vocal cord with frozen section biopsy")],
    [procedure("Resection of biopsy-proven laryngeal carcinoma", 200)],
    [procedure("Tracheostomy and debulking of supraglottic tumour")],
    [procedure("Planning and delivery of radiotherapy")],
    [procedure("Radiothérapie externe")],
    [procedure("Radiotherapy", status="complete")],
    [done(coded("X1", "urn:local"), category=coded("108290001", SNOMED))],
    [done(coded("X1", "urn:local"), category={"text": "Chemotherapy"})],
    [done(coded("77386", CPT))],
    [done(coded("31360", CPT))],
    [done(coded("8-522.91", OPS))],
    [drug("Keytruda")],
    [drug(coded("L01XA01", "http://www.whocc.no/atc"))],
    [drug("Cisplatin", "MedicationRequest", "active", intent="plan", reportedBoolean=True)],
    [named("History of radiation therapy")],
    [named("History of malignant neoplasm of tongue")],
    [named(coded("K12.33"))],
    [named("Dysphagia", note=[{"text": "Since completing chemoradiation."}])],
    [group("I", component=[{"code": coded("101658-3", LOINC), "valueBoolean": True}])],
    [group("I", modifierExtension=[{"url": "urn:x/tnm-y-praefix", "valueCode": "y"}])],
    [observation("101659-1", coded("421188008", SNOMED))],
    [observation("78873005", coded("1228910005", SNOMED))],
    [observation("21905-5", "pT2", id="misfiled")],
    [document("Had 66 Gy abroad.", name="older", date=days_ago(30)), document("cT3 N1 M0.")],
]
TREATMENT_IN_DOUBT = [
    [done(coded("X1", "urn:local"))],
    [procedure("Eingriff 4711")],
    [procedure("Boost", 900, reasonReference=OUR_CANCER)],
    [procedure("Wide excision")],
    [procedure("Weekly review", category=coded("1287742003", SNOMED))],
    [procedure("Microlaryngoscopy with CO2 laser")],
    [procedure("Radiotherapy to lumbar spine")],
    [named(coded("C61"), days=300), procedure("Radiotherapy")],
    [drug(coded("123456", RXNORM))],
    [drug("XY-1234", reasonReference=OUR_CANCER)],
    [drug("Cisplatin", "MedicationRequest", "active", days=35)],
    [{k: v for k, v in procedure("Radiotherapy").items() if k != "subject"}],
    [document("Chemoradiation, St Mary's.")],
    [document("Der Patient wurde nach der Diagnose mit Erfolg behandelt.")],
    [document(b"II*", "image/tiff")],
    [document("Hoarse. " * 30_000)],
    [patient(link=[{"type": "replaces", "other": {"reference": "Patient/gone"}}])],
]
SPREAD = [
    [*at("C11.9"), group("IVB", "AJCC 8")],
    [*at("C11.9"), group("IVA", "AJCC V9")],
    [*at("C11.9"), group("IV", "UICC TNM 9")],
    [*at("C11.9"), group("IVA", method=coded("1269566009", SNOMED))],
    [*at("C09.9"), P16, group("Stage 4", "AJCC eighth edition")],
    [condition("C32.0", stage=[{"summary": coded("1222842006", SNOMED)}]), *NO_M[1:]],
    [condition("C32.0", stage=[{"summary": {"text": "cT3 cN1 cM1"}}]), *NO_M[1:]],
    [*NO_M, observation("399390009", "IVC")],
    [*NO_M, observation("21907-1", coded("1229907005", SNOMED))],
    [*NO_M, observation("21907-1", coded("1352513006", SNOMED))],
    [*NO_M, observation("21907-1", "cM1b")],
    [*NO_M, observation("21907-1", coded("1229901006", SNOMED) | {"text": "M1"})],
    [*NO_M, observation("Distant metastasis", "Present")],
    [*NO_M, group("cT3 N1 M1")],
    *([*LARYNX, named(coded(code))] for code in ("C77.1", "C7B.02", "J91.0", "C80.0")),
    [*LARYNX, named(coded("94161006", SNOMED))],
    [*LARYNX, named("Metastatic malignant neoplasm", bodySite=[{"text": "Liver"}])],
    [*LARYNX, named(coded("197.0", "http://hl7.org/fhir/sid/icd-9-cm"))],
    [*LARYNX, document("Lung metastases.", name="older", date=days_ago(30)), document("cT3 N1 M0")],
    [*LARYNX, document("Stage IVC.")],
    [*LARYNX, ehr.order(coded("C78.00"))],
    [*LARYNX, procedure("Biopsy", reasonCode=[coded("94391008", SNOMED)])],
]
SPREAD_IN_DOUBT = [
    [*at("C11.9", "cT4"), group("IVA")],
    [*at("C09.9"), P16, group("IV")],
    [*at("C32.0", "cT4a"), group("IV")],
    [*NO_M, observation("21907-1", coded("1234567", SNOMED))],
    [*NO_M, observation("21907-1", "Distant metastasis, not otherwise specified")],
    [*NO_M, group("III", hasMember=[{"reference": "Observation/gone"}])],
    [*NO_M, group("III", modifierExtension=[{"url": "urn:x/unheard-of", "valueBoolean": True}])],
    [condition("C32.0", stage=[{"summary": {"text": "advanced"}}]), *NO_M[1:]],
    [*LARYNX, named(coded("94442001", SNOMED))],
    [*LARYNX, named(coded("C78.0"), verificationStatus=coded("provisional", "any"))],
    [*LARYNX, document("Nodules in both lungs, suspicious for metastases.")],
]


def test_an_ordinary_untreated_patient_gets_the_same_estimate_whatever_else_they_have(handler):
    assert (read(*LARYNX, *UNRELATED).doubts, phase(*LARYNX, *UNRELATED)) == ((), "pre-treatment")
    assert five_years(handler, *LARYNX, *UNRELATED) == five_years(handler, *LARYNX) > 0


@pytest.mark.parametrize(
    "chart",
    [
        NO_M,
        [*at("C32.0", "cT4a", "cN1"), group("IVA")],
        [*at("C32.0", "cT4a", "cN1", "cM0"), group("IV")],
        [*at("C11.9", "cT4", "cN1", "cM0"), group("IVA")],
        [*at("C11.9", "cT1", "cN3"), group("IVB", "AJCC 7")],
        [*at("C09.9", "cT2", "cN2b", "cM0"), P16, group("IVA")],
        [*LARYNX, named(coded("C61"), days=3000), procedure("Radiotherapy", 2900)],
        [*LARYNX, document("Suspicious for lung metastases.", date=days_ago(20))],
    ],
)
def test_who_still_gets_an_estimate(handler, chart):
    assert five_years(handler, *chart)


@pytest.mark.parametrize("entries", TREATED)
def test_treatment_is_found(handler, entries):
    assert (phase(*LARYNX, *entries), five_years(handler, *LARYNX, *entries)) == (
        "post-treatment",
        None,
    )


@pytest.mark.parametrize("entries", TREATMENT_IN_DOUBT)
def test_what_is_not_understood_makes_treatment_unknown_and_is_named(handler, entries):
    timing = timing_of(read(*LARYNX, *entries), datetime.now().astimezone())
    last = entries[-1]
    name = f"{last['resourceType']}/{'gone' if 'link' in last else last['id']}"
    assert (timing.phase, timing.entry.source) == ("unknown", name)
    with pytest.raises(NotAssessedError) as refusal:
        ehr.estimate(handler, *LARYNX, *entries)
    assert refusal.value.entry.source == name and name not in str(refusal.value)


@pytest.mark.parametrize(
    ("chart", "extent"),
    [*((each, "present") for each in SPREAD), *((each, "unknown") for each in SPREAD_IN_DOUBT)],
)
def test_spread_or_doubt_about_it_is_found_and_named(handler, chart, extent):
    spread = spread_of(read(*chart))
    assert (spread.extent, five_years(handler, *chart)) == (extent, None)
    assert spread.entry.source in {f"{each['resourceType']}/{each['id']}" for each in chart}


def test_a_code_that_the_hospital_has_mapped_leaves_no_doubt():
    codes = [{"system": "urn:local", "code": "X1", "means": "unrelated"}]
    entries = (done(coded("X1", "urn:local")), named(coded("X1", "urn:local")))
    assert len(read(*LARYNX, *entries).doubts) == 2
    assert read(*LARYNX, *entries, codes=codes).doubts == ()


@pytest.mark.parametrize(
    "earlier",
    [
        {"onsetString": "March 2019"},
        {"onsetAge": {"value": 55, "code": "a"}},
        {
            "extension": [
                {
                    "url": "http://hl7.org/fhir/StructureDefinition/condition-assertedDate",
                    "valueDateTime": "2019-03-01",
                }
            ]
        },
    ],
)
def test_a_diagnosis_from_years_before_it_was_entered_is_not_new(handler, earlier):
    chart = (condition("C32.0", **earlier), *LARYNX[1:])
    assert (phase(*chart), five_years(handler, *chart)) == ("unknown", None)


def test_a_merge_is_followed_from_either_chart_and_through_several():
    def chart(name, kind=None, other=None, **more):
        links = [{"type": kind, "other": {"reference": f"Patient/{other}"}}] if kind else []
        return patient("PHANTOM-1" if name == "p" else name, id=name, link=links, **more)

    operation = procedure("Total laryngectomy", subject={"reference": "Patient/a"})
    for charts in (
        [chart("p", "replaces", "b"), chart("b", "replaces", "a"), chart("a")],
        [chart("p"), chart("a", "replaced-by", "p")],
    ):
        assert phase(*charts, *LARYNX, operation) == "post-treatment"
    strangers = [chart("p", "replaces", "a"), chart("a", birthDate="1999-09-09")]
    assert read(*strangers, *LARYNX, operation).treatments == ()
    assert phase(*strangers, *LARYNX, operation) == "unknown"


def test_a_note_from_after_the_scan():
    told = document("Status post total laryngectomy.", date=days_ago(1))
    assert phase(*LARYNX, told, days=20) == "unknown"
    assert phase(*LARYNX, told, procedure("Total laryngectomy", 5), days=20) == "pre-treatment"
    assert phase(*LARYNX, told, procedure("Radiotherapy", 5), days=20) == "unknown"
    dated = document(f"Laryngectomy in {date.today().year - 3}.", date=days_ago(1))
    assert phase(*LARYNX, dated, days=20) == "post-treatment"


def test_a_correct_version_9_group_is_no_contradiction():
    chart = (*at("C11.9", "cT1", "cN1", "cM0"), group("IB"))
    assert grouping_lines(read(*chart)) == ["cT1 N1 M0 gives stage IB or II (AJCC 7 or 8 or 9)"]
    earlier = [each | {"issued": "2023-05-01T00:00:00Z"} for each in chart[1:]]
    assert "CONTRADICTS" in grouping_lines(read(chart[0], *earlier))[0]


def test_a_group_above_its_own_categories_gives_no_estimate(handler):
    with pytest.raises(NotAssessedError, match="more advanced"):
        ehr.estimate(handler, *at("C32.0", "cT1", "cN0", "cM0"), group("IVB"))


@pytest.mark.parametrize("seed", range(4))
def test_an_unrelated_entry_never_turns_treated_into_untreated(seed):
    chance = random.Random(seed)
    others = [*UNRELATED, named(coded("C61"), "prostate"), named("Lymphoma", "lymphoma", 4000)]
    for entries in chance.choices([*TREATED, *TREATMENT_IN_DOUBT], k=25):
        chart = [*LARYNX, *entries, *chance.sample(others, chance.randint(1, 6))]
        chance.shuffle(chart)
        assert phase(*chart) != "pre-treatment", chart


def damaged(entry, chance):
    """One field is lost, or holds what it may not. Another valid entry would be no damage."""
    entry = copy.deepcopy(entry)
    fields = ("status", "subject", "code", "content", "medicationCodeableConcept", "stage")
    fields += ("valueCodeableConcept", "performedDateTime", "effectiveDateTime", "issued", "date")
    field = chance.choice([each for each in fields if each in entry])
    if field == "stage" or chance.random() < 0.6:
        return entry | {field: chance.choice([17, ["?"], "garbled"])}
    return {name: value for name, value in entry.items() if name != field}


@pytest.mark.parametrize("seed", range(4))
def test_damage_never_improves_an_answer_without_a_printed_gap(handler, seed):
    chance = random.Random(seed)
    for chart in chance.choices([*SPREAD, *([*LARYNX, *each] for each in TREATED)], k=30):
        place = chance.randrange(len(chart))
        harmed = [*chart[:place], damaged(chart[place], chance), *chart[place + 1 :]]
        assert five_years(handler, *harmed) is None, harmed[place]


@pytest.mark.parametrize("seed", range(4))
def test_a_lost_or_damaged_input_never_improves_an_estimate_without_a_printed_gap(handler, seed):
    chance = random.Random(seed)
    for _ in range(8):
        row = {"age": "66", "sex": "male", "site": "oropharynx", "m": "M0", "ajcc_edition": 8}
        row |= {"t": chance.choice(["T1", "T4a"]), "n": chance.choice(["N0", "N2c", "N3b"])}
        row |= {"hpv": "negative", "ecog": chance.choice("0123"), "smoking": "current"}
        chart = ehr.as_resources(row)
        whole, place = ehr.estimate(handler, *chart), chance.randrange(2, len(chart))
        for instead in ([], [damaged(chart[place], chance)]):
            less = [*chart[:place], *instead, *chart[place + 1 :]]
            if (five_years(handler, *less) or 0) > whole.survival[5].value + 1e-9:
                assert set(ehr.estimate(handler, *less).missing) > set(whole.missing)


@pytest.mark.parametrize("kind", ["Procedure", "MedicationRequest", "DocumentReference"])
def test_a_kind_that_the_ehr_withholds_leaves_a_gap_and_no_answer(kind):
    with ehr.scripted({kind: 403}, otherwise=ehr.searching([patient(), *LARYNX])) as (url, _):
        chart = ehr.read_from(url)
    assert timing_of(chart, datetime.now().astimezone()).phase == "unknown"
    assert reading_lines(chart)[0].startswith("not authorised")


def test_a_refusal_for_a_damaged_entry_cites_that_entry(handler):
    unknown, broken = named(coded("999", "urn:local")), procedure("Biopsy", 9, id="broken")
    with pytest.raises(NotAssessedError, match="could not be read") as refusal:
        ehr.estimate(handler, *LARYNX, unknown, broken | {"code": 17})
    assert refusal.value.entry.source == "Procedure/broken"


@pytest.mark.parametrize(
    ("title", "expected"),
    [
        ("Patient photo", "pre-treatment"),
        ("Insurance card", "pre-treatment"),
        ("Photon therapy summary", "unknown"),
        ("Consent for chemotherapy", "unknown"),
        ("Cancer registration", "unknown"),
    ],
)
def test_only_plain_paperwork_may_be_unreadable(title, expected):
    assert phase(*LARYNX, document(b"\xff\xd8", "image/jpeg", description=title)) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Zyxtra 100 mg/m2", "unknown"),
        ("Zyxtra AUC 5", "unknown"),
        ("Zyxtra 5 mg/ml", "pre-treatment"),
    ],
)
def test_an_unknown_drug_that_is_dosed_as_chemotherapy_leaves_doubt(name, expected):
    assert phase(*LARYNX, drug(name)) == expected


@pytest.mark.parametrize(
    ("code", "value", "is_doubt"), [("21907-1", "cM1", True), ("718-7", 13, False)]
)
def test_a_stage_inside_a_report_leaves_doubt(handler, code, value, is_doubt):
    inside = {"status": "final", "code": {"text": "PET"}, "contained": [observation(code, value)]}
    report = resource("DiagnosticReport", "pet", issued=days_ago(4), **inside)
    assert (five_years(handler, *LARYNX, report) is None) == is_doubt


@pytest.mark.parametrize(("staged_days_ago", "is_ours"), [(300, False), (35, True)])
def test_an_unlinked_stage_from_the_time_of_a_basal_cell_carcinoma_is_not_used(
    staged_days_ago, is_ours
):
    stage = observation("21905-5", "cT1", issued=days_ago(staged_days_ago))
    chart = read(LARYNX[0], named("Basal cell carcinoma of skin of back", days=305), stage)
    assert bool(chart.coded_stages(False)) == is_ours


@pytest.mark.parametrize(("days", "expected"), [(35, "unknown"), (20, "pre-treatment")])
def test_a_hint_of_treatment_before_the_scan_keeps_a_patient_out_of_a_cohort(days, expected):
    hint = document("Chemoradiation, St Mary's.", date=days_ago(days))
    chart = read(*LARYNX, procedure("Total laryngectomy", 10), hint)
    scanned_at = datetime.now().astimezone() - timedelta(30)
    assert timing_of(_before_treatment(chart, scanned_at), scanned_at).phase == expected
