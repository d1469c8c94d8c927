"""The brief, from a chart alone."""

from dataclasses import replace
from datetime import datetime

import ehr
import pytest

from handlers.clinical.sites import Site
from handlers.kinds.brief.summing_up import brief_of
from node.report import brief_wording

CLINICAL_STATUS = "http://terminology.hl7.org/CodeSystem/condition-clinical"


def made_from(*resources, stated=()):
    return brief_of(ehr.read(*resources), datetime.now().astimezone(), stated)


def rows(brief, heading):
    return [each.in_full() for each in brief_wording.lines(brief) if each.heading == heading]


def day(days):
    return ehr.days_ago(days)[:10]


def test_a_treated_patient_has_dated_treatments_and_pathology_but_no_t_criteria():
    lines = ("Tumor Laterality: Left", "Perineural Invasion: Present", "pT Category: pT3")
    brief = made_from(
        ehr.condition("C32.0", recordedDate=ehr.days_ago(460)),
        ehr.procedure("Total laryngectomy", 440),
        ehr.report(ehr.synoptic(*lines), taken=440, issued=435),
        *(ehr.procedure("Radiotherapy to the neck", days) for days in range(380, 400)),
        ehr.order(ehr.coded("Z08")),
    )
    assert (
        brief_wording.in_a_line(brief)
        == "Larynx (glottis), left; pT3; After surgery and radiotherapy"
    )
    told = f"[from text, {day(440)}, DiagnosticReport/report]"
    assert rows(brief, "Stage") == [f"pT3 (edition not stated) {told}"]
    assert rows(brief, "Pathology") == [f"Perineural invasion {told}"]
    surgery, radiotherapy = rows(brief, "Treatment")
    assert surgery.startswith(f"Surgery on {day(440)}, 14 months before the scan")
    assert radiotherapy.startswith(f"Radiotherapy, 20 entries from {day(399)} to {day(380)}, 12 mo")
    assert rows(brief, "Order") == ["Follow-up after cancer treatment (ICD-10 Z08) [coded]"]
    assert rows(brief, "Earlier imaging") == ["Not looked up"] and not brief.t_criteria


@pytest.mark.parametrize(
    ("code", "more", "categories", "in_t3"),
    [
        ("C32.0", [], "T1b T2 T3 T4a T4b", "Fixed cord; paraglottic space; inner cortex"),
        ("C32.1", [], "T2 T3 T4a T4b", "pre-epiglottic"),
        ("C09.9", [], "T2 T3 T4a T4b", "Over 4 cm"),
        ("C09.9", [ehr.observation("p16 by immunohistochemistry", "positive")], "T2 T3 T4", "4 cm"),
        ("C11.9", [], "T2 T3 T4", "skull base"),
        ("C02.1", [], "T2 T3 T4a T4b", "depth over 10 mm"),
        ("C07", [], "", ""),
        ("C32.0", [ehr.condition("C09.9", "second")], "", ""),
    ],
)
def test_the_t_criteria_follow_the_site_the_subsite_and_p16(code, more, categories, in_t3):
    criteria = made_from(ehr.condition(code), *more).t_criteria
    assert " ".join(criteria) == categories and in_t3 in criteria.get("T3", "")


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("Total laryngectomy and neck dissection, Mr Roe", "total laryngectomy, neck dissection"),
        ("Laryngectomy; total, without radical neck dissection", "total laryngectomy"),
        ("Near total laryngectomy", "laryngectomy"),
        ("Near-total glossectomy", "glossectomy"),
        ("Partial laryngectomy; Total laryngectomy", "laryngectomy"),
        ("TOTAL PHARYNGO-LARYNGECTOMY, FREE FLAP", "total pharyngolaryngectomy, free flap"),
        ("Hemi-glossectomy", "hemiglossectomy"),
        ("Neck dissection, possible laryngectomy", ""),
        ("Neck dissection after laryngectomy", ""),
        ("Transoral laser resection", ""),
    ],
)
def test_an_operation_is_named_in_fixed_words_or_not_at_all(words, named):
    (row,) = rows(made_from(ehr.condition("C32.0"), ehr.procedure(words)), "Treatment")
    assert (f"scan ({named}) [" if named else "scan [") in row


def test_a_later_operation_does_not_hide_the_laryngectomy():
    brief = made_from(
        ehr.condition("C32.0", recordedDate=ehr.days_ago(460)),
        ehr.procedure("Total laryngectomy", 440),
        ehr.procedure("Neck dissection", 440, id="same-day"),
        ehr.procedure("Partial glossectomy", 90, status="stopped"),
    )
    (row,) = rows(brief, "Treatment")
    assert row.startswith(f"Surgery on {day(90)}") and "glossectomy" not in row
    assert f"also {day(440)[:7]} (total laryngectomy, neck dissection)" in row


def first_tumour(*more):
    lines = ("Tumor Size: 0.8 cm", "pT Category: pT1a")
    return made_from(
        ehr.condition("C32.0", recordedDate=ehr.days_ago(900)),
        ehr.document("Glottic SCC, cT2 N0 M0.", name="first", date=ehr.days_ago(890)),
        ehr.report(ehr.synoptic(*lines, operation="Cordectomy"), taken=880, issued=875),
        *more,
    )


@pytest.mark.parametrize(
    ("later", "stage"),
    [
        (ehr.document("Recurrent SCC of the glottis, rT4a N2b M0."), "T4a N2b (restaged)"),
        (ehr.report(ehr.synoptic("pT Category: pT4a", "pN Category: pN2b"), "2"), "pT4a pN2b"),
        (ehr.report(ehr.synoptic("pN Category: pN2b", operation="Neck dissection"), "2"), "pN2b"),
    ],
)
def test_a_recurrence_is_not_given_the_first_tumours_stage_or_size(later, stage):
    retold = ehr.document("Glottic SCC, pT1a.", name="retold", date=ehr.days_ago(1))
    brief = first_tumour(later, retold)
    assert brief_wording.headline(brief) == f"Larynx (glottis) · {stage}"
    assert not rows(brief, "Pathology") and not brief.disagreements
    assert "staged afresh" in rows(brief, "Caution")[0]


def test_a_recurrences_stage_without_its_prefix_is_a_disagreement():
    brief = first_tumour(ehr.document("Recurrent SCC of the glottis, now staged T4a N2b M0."))
    assert brief.is_disputed("t") and "T1a" not in brief_wording.headline(brief)


def test_a_follow_up_note_that_quotes_the_clinical_stage_changes_nothing():
    brief = first_tumour(ehr.document("Follow-up of a T2 N0 glottic SCC. No recurrence."))
    assert "pT1a" in brief_wording.headline(brief) and not brief.cautions
    assert rows(brief, "Pathology")[0].startswith("Size 8 mm")
    assert rows(brief, "Metastasis")[0].startswith("No distant spread recorded (M0) [from text")


def irradiated(*more):
    first = "Glottic SCC, cT2 N0 M0, stage II. The left cord is fixed. No cartilage invasion on CT."
    return made_from(
        ehr.condition("C32.0", recordedDate=ehr.days_ago(900)),
        ehr.document(first, name="first", date=ehr.days_ago(890)),
        ehr.procedure("Radiotherapy to the neck", 860),
        ehr.document(first, name="copied", date=ehr.days_ago(2)),
        *more,
    )


def test_a_note_that_is_copied_forward_does_not_undo_a_recurrence():
    brief = irradiated(ehr.document("Recurrent SCC of the glottis, rT4a N1 M0."))
    assert brief_wording.headline(brief).endswith("T4a N1 (restaged)")
    assert not brief.fact("stage") and not brief.fact("cartilage_invasion")


def test_there_are_no_cords_after_a_laryngectomy_and_aftercare_is_no_operation():
    assert irradiated().fact("cord_mobility")
    tube = ehr.procedure("Laryngectomy tube change", 20)
    brief = irradiated(tube, ehr.procedure("Laryngectomy, total", 200))
    assert not brief.fact("cord_mobility")
    assert rows(brief, "Treatment")[1].startswith(f"Surgery on {day(200)}")
    assert "Surgery, date not known" in " ".join(rows(irradiated(tube), "Treatment"))


@pytest.mark.parametrize(
    "words", ["If recurrent, this would be rT3.", "Suspected recurrence, rT3 N0 if confirmed."]
)
def test_a_supposed_recurrence_is_not_recorded(words):
    brief = irradiated(ehr.document(words))
    assert not brief_wording.alert(brief) and brief_wording.headline(brief).endswith("T2 N0")


def test_m0_is_not_shown_beside_a_metastasis():
    brief = irradiated(ehr.document("Glottic SCC. Biopsy-proven lung metastases."))
    assert rows(brief, "Metastasis")[0].startswith("PRESENT") and not brief.fact("m")


def test_a_second_tumour_at_the_same_site_is_not_given_the_first_ones_stage():
    brief = first_tumour(ehr.document("New SCC of the epiglottis, cT4a N2c M0."))
    assert brief.is_disputed("t") and "second tumour" in rows(brief, "Caution")[0]


def test_what_a_scan_showed_is_not_called_pathology():
    note = ehr.document("Glottic SCC. CT neck: 2.4 cm glottic mass. No thyroid cartilage invasion.")
    brief = made_from(ehr.condition("C32.0"), note)
    assert not rows(brief, "Pathology")
    assert rows(brief, "Extent")[0].startswith("Size 24 mm; no thyroid cartilage invasion")


def test_a_note_about_another_site_is_not_set_aside_in_silence():
    brief = made_from(ehr.condition("C01"), ehr.document("SCC of the oral tongue, p16 negative."))
    assert not brief.fact("hpv") and "names another site" in rows(brief, "Caution")[0]


def test_an_hpv_test_is_not_called_p16():
    brief = made_from(ehr.condition("C09.9"), ehr.document("Tonsil carcinoma. HPV ISH negative."))
    assert "HPV-negative; p16-positive has a single T4" in brief_wording.criteria_heading(brief)


def test_a_coded_recurrence_is_shown_although_a_treatment_explains_the_phase():
    recurrent = ehr.condition("C32.0", recordedDate=ehr.days_ago(500))
    recurrent["clinicalStatus"] = ehr.coded("recurrence", CLINICAL_STATUS)
    brief = made_from(recurrent, ehr.procedure("Total laryngectomy", 440))
    assert brief_wording.standing(brief) == "After surgery · Recurrence recorded"
    (row,) = rows(brief, "Recurrence")
    assert row == f"RECORDED, date not known [coded, {day(500)}, Condition/cancer]"


def test_two_courses_are_not_told_as_one_and_a_later_one_does_not_lead():
    given = [ehr.procedure("Radiotherapy to the neck", e) for e in (900, 899, 200, 199, -100)]
    (row,) = rows(made_from(ehr.condition("C32.0"), *given), "Treatment")
    assert row.startswith(
        f"Radiotherapy, 2 entries from {day(200)} to {day(199)}, 6 months before the scan; "
        f"also {day(900)[:7]}, {day(-100)[:7]} (after the scan) ["
    )


@pytest.mark.parametrize(
    ("written", "shown"),
    [("2019", "in 2019 ("), ("2019-03", "in 2019-03, about "), ("2019-03-02", "on 2019-03-02, ")],
)
def test_a_treatments_date_is_no_more_exact_than_the_charts(written, shown):
    surgery = ehr.procedure("Total laryngectomy", performedDateTime=written)
    (row,) = rows(made_from(ehr.condition("C32.0"), surgery), "Treatment")
    assert row.startswith(f"Surgery {shown}")


def test_a_treated_patients_list_says_which_entry_may_be_missing_from_it():
    known = [ehr.condition("C32.0"), ehr.procedure("Total laryngectomy", 5)]
    follow_up = ehr.document("No evidence of recurrence.", date=ehr.days_ago(1))
    assert len(rows(made_from(*known, follow_up), "Treatment")) == 1
    _, more = rows(made_from(*known, ehr.procedure("ZX-81 protocol", 2)), "Treatment")
    assert more.startswith("There may be more") and "Procedure/done-2" in more


def test_old_examinations_biopsies_and_restagings_do_not_pass_for_more_than_they_are():
    biopsy = "FINAL DIAGNOSIS:\nLarynx, biopsy: Squamous cell carcinoma. No perineural invasion."
    brief = made_from(
        ehr.condition("C32.9"),
        ehr.document("Glottic carcinoma, ycT1 N0. Both vocal cords are mobile."),
        ehr.report(biopsy),
        ehr.procedure("Total laryngectomy", 2),
    )
    assert brief_wording.headline(brief) == "Larynx (glottis) · T1 N0 (restaged)"
    assert rows(brief, "Diagnosis")[0].startswith("Cancer of the larynx (glottis) [partly from t")
    assert rows(brief, "Cord mobility")[0].startswith("Normal, before the latest treatment")
    assert rows(brief, "Pathology")[0].startswith("No perineural invasion (may be from a biopsy")
    assert rows(brief, "Metastasis") == ["No distant spread recorded, but no M0 either"]


def test_a_confirmed_value_is_marked_as_that_and_has_a_row_of_its_own():
    chart = ehr.read(ehr.condition("C32.0"), ehr.document("Glottic carcinoma, cT3 N1."))
    noted = tuple(replace(each, is_confirmed=each.name == "t") for each in chart.noted)
    brief = brief_of(replace(chart, noted=noted), datetime.now().astimezone())
    assert rows(brief, "Stage") == [
        f"cT3 (edition not stated) [confirmed, {day(5)}, DocumentReference/note]",
        f"N1 (edition not stated) [from text, {day(5)}, DocumentReference/note]",
    ]


def test_a_site_that_the_sender_contradicts_is_flagged_and_has_no_t_criteria():
    brief = made_from(ehr.condition("C32.0"), stated=[Site.OROPHARYNX])
    assert rows(brief, "Diagnosis")[-1] == "MORE THAN ONE SITE is stated: larynx, oropharynx"
    assert brief.site is None and not brief.t_criteria


def test_an_unread_note_never_lets_it_reassure():
    unread = ehr.document(b"\x00\x01", "application/octet-stream")
    brief = made_from(ehr.condition("C32.0"), *ehr.staged("T2", "N0", "M0", 8), unread)
    assert brief_wording.standing(brief) == "Not known whether treated"
    for heading in ("Treatment", "Metastasis"):
        (row,) = rows(brief, heading)
        assert row.startswith("NOT KNOWN") and "DocumentReference/note" in row
    assert brief_wording.criteria_heading(brief).startswith("If untreated")


def test_a_section_that_the_ehr_refuses_is_named():
    resources = [ehr.patient(), ehr.condition("C32.0")]
    with ehr.scripted({"Procedure": 403}, otherwise=ehr.searching(resources)) as (url, _):
        brief = brief_of(ehr.read_from(url), datetime.now().astimezone())
    assert rows(brief, "Caution") == ["Not all of the chart could be read: procedures"]
    assert rows(brief, "Treatment")[0].startswith("NOT KNOWN")


def test_sources_that_disagree_give_no_value_and_only_the_quotations_have_both():
    brief = made_from(
        ehr.condition("C32.0", bodySite=[{"text": "right vocal cord"}]),
        ehr.report(ehr.synoptic("Tumor Laterality: Left")),
    )
    (row,) = rows(brief, "Side")
    assert row.startswith("SOURCES DISAGREE") and not brief.fact("side")
    assert sorted(each.value for each in brief.quotations if each.name == "side") == [
        "left",
        "right",
    ]
    for shown in (brief.model_dump_json(), repr(brief), brief_wording.in_a_line(brief)):
        assert "left" not in shown.lower()


def test_a_treatment_that_only_a_note_tells_of_takes_no_date_from_the_note():
    note = ehr.document("He completed radiotherapy for his laryngeal carcinoma.")
    (row,) = rows(made_from(ehr.condition("C32.0"), note), "Treatment")
    assert row == f"Radiotherapy, date not known [from text, {day(5)}, DocumentReference/note]"


@pytest.mark.parametrize(
    ("reason", "words"),
    [
        (ehr.coded("C32.0", display="Mr Quill"), ["cancer of the larynx (ICD-10 C32.0)"]),
        (ehr.coded("R49.0") | {"text": "Ring Dr Quill"}, ["hoarseness (ICD-10 R49.0)"]),
        (
            ehr.coded("C32.0") | {"text": "rule out"},
            ["cancer of the larynx (ICD-10 C32.0), not confirmed"],
        ),
        (ehr.coded("K21.9"), ["ICD-10 K21.9"]),
        (ehr.coded("Quill", ehr.SNOMED), []),
        (ehr.coded("Quill", "urn:local"), []),
        ({"text": "Mr Quill is hoarse"}, []),
    ],
)
def test_an_orders_reason_is_a_code_and_hyoids_own_words(reason, words):
    assert list(made_from(ehr.condition("C32.0"), ehr.order(reason)).order_reasons) == words
