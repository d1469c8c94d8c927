"""What is made of a patient's FHIR resources."""

import io
from datetime import UTC, datetime

import pytest
from ehr import (
    OUR_CANCER,
    coded,
    condition,
    days_ago,
    document,
    observation,
    order,
    procedure,
    read,
    resource,
    staged,
)
from matplotlib.figure import Figure

from handlers.clinical.measures import Measure
from handlers.clinical.sites import Site
from handlers.clinical.spread import spread_of
from handlers.clinical.timing import timing_of
from node.fhir.resources import LOINC, SNOMED
from node.fhir.terminology.drugs import RXNORM
from node.report.chart_wording import documented, grouping_lines

LUNG = condition("C34.1", "lung")
OF_THE_LUNG = [{"reference": "Condition/lung"}]


def phase(*resources):
    return timing_of(read(*resources), datetime.now(UTC)).phase


@pytest.mark.parametrize(
    ("fields", "site"),
    [
        *(({"code": coded(code)}, Site.OROPHARYNX) for code in ("C01", "C05.1")),
        ({"code": coded("C32.0")}, Site.LARYNX),
        ({"code": coded("C02.1")}, Site.ORAL_CAVITY),
        ({"code": coded("c119")}, Site.NASOPHARYNX),
        (
            {"code": coded("C12.9", "http://terminology.hl7.org/CodeSystem/icd-o-3")},
            Site.HYPOPHARYNX,
        ),
        ({"code": coded("363429002", SNOMED)}, Site.LARYNX),
        ({"code": coded("1", SNOMED, "Carcinoma of base of tongue")}, Site.OROPHARYNX),
        (
            {"code": coded("716659002", SNOMED), "bodySite": [coded("1307006", SNOMED)]},
            Site.LARYNX,
        ),
        *(({"code": coded(code)}, None) for code in ("C34.1", "R22.1", "C44.0")),
        *(
            ({"code": coded("1", SNOMED, words), "bodySite": [coded("75573002", SNOMED)]}, None)
            for words in ("Family history of cancer of larynx", "Lymphoma of tonsil", "Tonsillitis")
        ),
        ({"code": {"text": "Worried about cancer of the larynx"}}, None),
        *(
            ({"verificationStatus": coded(status, "any")}, None)
            for status in ("refuted", "entered-in-error", "differential")
        ),
    ],
)
def test_the_site(fields, site):
    assert [each.site for each in read(condition(**fields)).cancers] == [site] * bool(site)


@pytest.mark.parametrize(
    ("code", "year", "site"),
    [
        ("C10.1", 2025, Site.LARYNX),
        ("C10.1", 2026, Site.OROPHARYNX),
        ("C00.1", 2017, Site.ORAL_CAVITY),
        *((code, 2018, None) for code in ("C00.0", "C00.1", "C00.2", "C00.6")),
        ("C00.4", 2026, Site.ORAL_CAVITY),
    ],
)
def test_the_site_goes_by_the_year_of_diagnosis(code, year, site):
    chart = read(condition(code, onsetDateTime=f"{year}-06-01"))
    assert [each.site for each in chart.cancers] == [site] * bool(site)


@pytest.mark.parametrize(
    ("code", "is_buccal"), [("C06.0", True), ("C04.9", False), ("C06.9", None)]
)
def test_whether_a_mouth_cancer_is_buccal(code, is_buccal):
    assert read(condition(code)).cancers[0].is_buccal is is_buccal


def test_the_order_states_the_cancer_unless_it_is_in_doubt_or_for_another_study():
    larynx = coded("C32.0")
    assert [each.site for each in read(order(larynx)).cancers] == [Site.LARYNX]
    assert read(order(larynx, "ACC-2")).cancers == ()
    assert read(order(larynx | {"text": "rule out cancer"})).cancers == ()
    assert read(order(larynx), condition(verificationStatus=coded("refuted", "any"))).cancers == ()


def test_of_two_cancers_only_the_head_and_neck_ones_stage_and_pathology_count():
    t, grade, ecog = (
        observation("21905-5", "cT2"),
        observation("33732-9", "G3"),
        observation("89247-1", 1),
    )
    assert read(condition(), t).documented("t").value == "T2"
    assert read(condition(), LUNG, t | {"focus": OUR_CANCER}).documented("t").value == "T2"
    assert read(condition(), LUNG, t | {"focus": OF_THE_LUNG}).stages == ()
    unlinked = read(condition(), LUNG, t, grade, ecog)
    assert (unlinked.stages, [each.measure for each in unlinked.results]) == ((), ["ecog"])


@pytest.mark.parametrize(
    ("code", "value", "measure", "expected"),
    [
        ("89247-1", coded("LA9623-5", LOINC), "ecog", "1"),
        ("72166-2", coded("8517006", SNOMED), "smoking", "former"),
        (
            "72166-2",
            coded("266927001", SNOMED, "Tobacco smoking consumption unknown"),
            "smoking",
            None,
        ),
        ("33732-9", "Moderately differentiated", "grade", "G2"),
        (
            "31206-6",
            coded("8070/3", "urn:oid:2.16.840.1.113883.6.43.1"),
            "histology",
            "squamous cell carcinoma",
        ),
        ("44669-0", coded("LA27151-2", LOINC), "margin", "negative"),
        ("92837-4", "Not identified", "perineural_invasion", "negative"),
        ("92837-4", coded("1", "urn:local", "Absent"), "perineural_invasion", "negative"),
        ("59544-7", coded("52101004", SNOMED), "lymphovascular_invasion", "positive"),
        ("Extranodal extension", "Present", "extranodal_extension", "positive"),
        ("p16 immunostain", "Positive", "hpv", "positive"),
        ("p16 immunostain", "Positive (strong and diffuse, >70%)", "hpv", "positive"),
        ("p16 immunostain", "Positive, weak and patchy", "hpv", None),
        ("Extranodal extension", "Present, major (ENEma)", "extranodal_extension", "positive"),
        ("44669-0", "All margins negative for invasive carcinoma", "margin", "negative"),
        (
            "59847-4",
            coded("9680/3", "urn:oid:2.16.840.1.113883.6.43.1"),
            "histology",
            "not a carcinoma",
        ),
        ("p16 immunostain", "Equivocal", "hpv", None),
        ("HPV 16 DNA in Cervix", "Positive", "hpv", None),
        ("HPV high risk DNA", "Positive", "hpv", None),
        ("Depth of invasion", 0.8, "depth_mm", None),
        ("21893-3", 12, "positive_nodes", 12),
        *(("21893-3", code, "positive_nodes", None) for code in (95, 97, 98.0, "99")),
    ],
)
def test_a_result(code, value, measure, expected):
    result = read(condition(), observation(code, value)).latest(Measure(measure))
    assert (result and result.value) == expected


def test_a_value_keeps_its_unit_its_source_and_its_date():
    depth = observation("Depth of invasion", 0.0, valueQuantity={"value": 0.8, "unit": "cm"})
    (result,) = read(condition(), depth).results
    assert (result.value, result.source) == (8, "Observation/Depthofinvasion")
    assert result.available_at == datetime.fromisoformat(depth["issued"])


def test_a_sites_own_codes_are_read_as_its_config_says():
    meanings = {"DX": "Larynx", "T": "clinical T", "IHC": "hpv", "OP": "surgery"}
    codes = [{"system": "urn:x", "code": code, "means": means} for code, means in meanings.items()]
    codes.append({"system": "urn:x", "code": "7", "answer": "positive"})
    resources = (
        condition(code=coded("DX", "urn:x")),
        observation("a", "T3") | {"code": coded("T", "urn:x")},
        observation("b", coded("7", "urn:x")) | {"code": coded("IHC", "urn:x")},
        procedure("", code=coded("OP", "urn:x")),
    )
    chart, unmapped = read(*resources, codes=codes), read(*resources)
    assert (chart.cancers[0].site, chart.documented("t").value) == (Site.LARYNX, "T3")
    assert (chart.results[0].value, chart.treatments[0].therapy) == ("positive", "surgery")
    assert not (unmapped.cancers or unmapped.stages or unmapped.results or unmapped.treatments)


CISPLATIN = {"resourceType": "Medication", "id": "m", "code": coded("2555", RXNORM)}


def by_link(reference, **more):
    fields = {"status": "completed", "effectiveDateTime": days_ago(3), **more}
    return resource(
        "MedicationAdministration", "a", medicationReference={"reference": reference}, **fields
    )


def drug(kind, status, name="Cisplatin 1 MG/ML"):
    when = {"intent": "order", "authoredOn": days_ago(3)}
    when = when if kind == "MedicationRequest" else {"effectiveDateTime": days_ago(3)}
    return resource(kind, "drug", status=status, medicationCodeableConcept={"text": name}, **when)


@pytest.mark.parametrize(
    "resources",
    [
        [procedure("Radiotherapy course")],
        [procedure("", code=coded("1217123003", SNOMED), status="in-progress")],
        [procedure("Radiotherapy", performedDateTime="2020-01-01T10:00:00")],  # no zone: not valid
        [procedure("Total laryngectomy", 3000)],
        [procedure("Neck dissection with biopsy")],
        [procedure("Wide excision", reasonReference=OUR_CANCER)],
        [procedure("Radiation therapy", reasonReference=OUR_CANCER), LUNG],
        [drug("MedicationAdministration", "completed")],
        [by_link("#m", contained=[CISPLATIN])],
        [by_link("Medication/m"), CISPLATIN],
        [order(coded("Z08"))],
        [order({"text": "Post-treatment surveillance"})],
        [condition("Z85.21", "history")],
        [condition("Z92.3", "history")],
        [*staged("T3", "N0"), document("Local recurrence, rcT3 N0 M0.")],
        staged("pT2", "pN0", pathologic=True),
    ],
)
def test_what_makes_a_study_post_treatment(resources):
    assert phase(condition(), *resources) == "post-treatment"


@pytest.mark.parametrize(
    "resources",
    [
        [],
        [procedure("Excisional biopsy of tonsil", reasonReference=OUR_CANCER)],
        [
            procedure(
                "Panendoscopy", category=coded("387713003", SNOMED), reasonReference=OUR_CANCER
            )
        ],
        [procedure("Tracheostomy surgery", reasonReference=OUR_CANCER)],
        [procedure("Radiotherapy planning")],
        [procedure("Intensity modulated radiotherapy plan, including dose-volume histograms")],
        [procedure("Radiation treatment devices, design and construction")],
        [procedure("Radiotherapy", status="preparation")],
        [procedure("Radiotherapy", -10)],
        [procedure("Tonsillectomy", 9000)],
        [procedure("Appendectomy")],
        [procedure("Radiotherapy", reasonReference=OF_THE_LUNG), LUNG],
        [drug("MedicationRequest", "active")],
        [drug("MedicationStatement", "active", "Fluorouracil topical cream")],
        [order({"text": "Follow-up of neck mass"})],
    ],
)
def test_what_leaves_it_pre_treatment(resources):
    assert phase(condition(), *resources) == "pre-treatment"


def test_an_old_diagnosis_with_no_treatment_or_an_unreadable_one_is_unknown():
    assert phase(condition(recordedDate=days_ago(400))) == "unknown"
    assert phase(condition(), procedure("Radiotherapy", bodySite="neck")) == "unknown"
    assert phase(condition(), by_link("Medication/absent")) == "unknown"


def pdf_of(text):
    figure, buffer = Figure(), io.BytesIO()
    figure.text(0.1, 0.5, text)
    figure.savefig(buffer, format="pdf")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "content_type"),
    [
        ("<p>Enroué since May</p>".encode("latin-1"), "text/html; charset=iso-8859-1"),
        (r"{\rtf1\ansi{\fonttbl{\f0 Arial;}}\f0 Enrou\'e9 {\b since} May}", "text/rtf"),
        (
            "<ClinicalDocument><name>Doe</name><structuredBody><text>Enroué since May</text>"
            "</structuredBody></ClinicalDocument>",
            "application/xml",
        ),
        (pdf_of("Enroué since May"), "application/pdf"),
    ],
    ids=["html", "rtf", "cda", "pdf"],
)
def test_a_note_in_each_form(content, content_type):
    assert [each.text for each in read(document(content, content_type)).notes] == [
        "Enroué since May"
    ]


def test_a_report_is_a_note_and_a_damaged_note_loses_only_itself():
    fields = {"status": "final", "code": {"text": "Pathology"}, "issued": days_ago(1)}
    report = resource("DiagnosticReport", "r", **fields, conclusion="Carcinoma.")
    chart = read(report, document(b"%PDF-1.4 cut off", "application/pdf"))
    assert [each.text for each in chart.notes] == ["Carcinoma."]
    assert chart.gaps == {"notes": "could not read"}


def test_availability_is_never_the_effective_date_and_a_day_counts_from_its_end():
    dates = {"effectiveDateTime": "2019-01-01", "issued": "2020-06-01T00:00:00Z"}
    undated = document("Hoarse.", date="2020-01-01T10:00:00")
    chart = read(
        condition(recordedDate="2020-05-01"), observation("21905-5", "T2", **dates), undated
    )
    assert chart.as_of(datetime(2020, 5, 1, 9).astimezone()).cancers == ()
    later = chart.as_of(datetime(2020, 5, 3, tzinfo=UTC))
    assert (len(later.cancers), later.stages, later.notes) == (1, (), ())


def test_a_notes_tnm_is_shown_as_such_and_only_where_none_is_coded():
    note = document("Tonsil carcinoma, cT3 N1 M0.", date="2026-03-02T10:00:00Z")
    assert list(documented(read(condition(), note))) == ["T3 N1 M0 stated in a note of 2026-03-02"]
    assert list(documented(read(condition(), note, *staged("T2", None)))) == ["documented cT2"]
    assert read(condition(), LUNG, document("Staged cT3 N1 M0.")).stages == ()


def test_a_group_that_contradicts_its_own_tnm_is_flagged():
    def lines(group, *more):
        stage = observation("21908-9", group)
        return grouping_lines(read(condition(), *staged("T2", "N1", "M0", 8), stage, *more))

    p16 = observation("p16", "Positive")
    assert lines("I", p16) == ["cT2 N1 M0 gives stage I (AJCC 8)"]
    assert lines("III", p16) == ["cT2 N1 M0 gives stage I (AJCC 8): CONTRADICTS the documented III"]
    assert lines("III") == ["cT2 N1 M0 gives stage I or III (AJCC 8)"]
    later_test = observation("HPV RNA ISH, tumour", "Negative", issued=days_ago(1))
    assert lines("I", p16, later_test) == ["cT2 N1 M0 gives stage I (AJCC 8)"]


def test_m0_is_not_taken_against_evidence_of_spread():
    known = (condition("C32.1"), *staged("T3", "N2c"))
    assert grouping_lines(read(*known)) == ["cT3 N2c gives stage IVA (AJCC 7, taking M0)"]
    in_a_note = read(*known, document("Supraglottic SCC cT3 N2c M1."))
    assert (grouping_lines(in_a_note), in_a_note.documented("m").value) == ([], "M1")
    assert (
        grouping_lines(read(*known, condition(name="lung", code=coded("94391008", SNOMED)))) == []
    )


def test_a_stage_that_may_be_another_cancers_is_set_aside_and_said_to_be():
    t = observation("21905-5", "T2")
    two_in_the_neck = (condition("C12", "second"), t | {"focus": OUR_CANCER})
    for chart in (read(condition(), *two_in_the_neck), read(condition(), LUNG, t)):
        assert chart.stages == () and "set aside" in next(documented(chart))
    assert read(condition(), condition("C44.612", "skin"), t).documented("t").value == "T2"


@pytest.mark.parametrize("step", [1, -1])
def test_values_of_one_day_go_by_firmness_and_then_the_worse_in_any_order(step):
    same_day = [
        observation("21905-5", "cT2", id="a", status="corrected"),
        observation("21905-5", "cT4a", id="b", status="preliminary"),
        *(observation("21906-3", n, id=n) for n in ("N2b", "N0", "NX")),
        *(observation("44669-0", margin, id=margin) for margin in ("positive", "negative")),
        *(observation("21893-3", nodes, id=f"nodes-{nodes}") for nodes in (3, 0)),
    ]
    chart = read(condition(), *same_day[::step])
    assert [each.value for each in chart.documented_stages()] == ["T2", "N2b"]
    assert list(chart.coded_stages(False).values()) in (
        chart.documented_stages()[::k] for k in (1, -1)
    )
    assert [chart.latest(m).value for m in (Measure.MARGIN, Measure.POSITIVE_NODES)] == [
        "positive",
        3,
    ]


def test_a_stage_with_a_gloss_is_read_and_one_that_cannot_be_is_not_passed_over():
    assert spread_of(read(condition(), observation("21907-1", "M1 (lung)"))).extent == "present"
    assert not read(condition(), observation("21907-1", "Not applicable")).has_damaged_entry
    assert read(condition(), observation("21907-1", "spread to lung")).has_damaged_entry
