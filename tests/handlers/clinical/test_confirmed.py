"""What a value that a person confirmed, corrected or entered may do, and when it lapses."""

from datetime import date, datetime, timedelta

import ehr
import pytest
from ehr import as_resources, condition, days_ago, document, read, report, staged, synoptic

from handlers.clinical.confirmed import with_confirmed
from handlers.clinical.facts import FactName
from handlers.clinical.known_facts import Slot, known_facts
from handlers.clinical.review import to_review
from handlers.clinical.spread import Extent, spread_of
from handlers.clinical.timing import Phase, timing_of
from handlers.labels import NoLabelError, label_in
from models.errors import HyoidError
from models.shipped import shipped_bundle
from node.analysis.loading import load_model

NOW = datetime.now().astimezone()
CT, CM, PT = Slot(FactName.T), Slot(FactName.M), Slot(FactName.T, True)
PERINEURAL, DEPTH = Slot(FactName.PERINEURAL_INVASION), Slot(FactName.DEPTH_MM)
CANCER = condition("C32.0", recordedDate=days_ago(60))


def note(text, days=20):
    return document(text, name=f"note-{days}", date=days_ago(days))


def prose(stage, **more):
    return report(f"FINAL DIAGNOSIS: Total laryngectomy: squamous cell carcinoma, {stage}.", **more)


CLINIC = note("Squamous cell carcinoma of the left glottis, cT3 N1 M0.")


def decide(resources, slot, value, days=None):
    day = date.today() - timedelta(days) if days is not None else None
    return to_review(read(CANCER, *resources))[slot].decide(value, day, NOW)


def after(decided, *resources):
    return with_confirmed(read(CANCER, *resources), [decided])


def coded_t(chart, pathologic=False):
    stage = chart.coded_stages(pathologic).get("t")
    return stage and stage.value


def label(chart, scanned=15):
    return label_in(chart, "staging", "T category", NOW - timedelta(scanned)).value


@pytest.mark.parametrize("value", ["T3", "T4a", None])
def test_prose_counts_as_the_person_left_it(value):
    assert coded_t(read(CANCER, CLINIC)) is None
    chart = after(decide([CLINIC], CT, value), CLINIC)
    fact, documented = known_facts(chart).get("t"), chart.documented("t")
    assert coded_t(chart) == (fact and fact.value) == (documented and documented.value) == value
    assert value is None or fact.is_confirmed
    assert "n" not in chart.coded_stages(False)


@pytest.mark.parametrize(
    ("chart_now", "expected"),
    [
        ([CLINIC, note("Known cT3 N1 M0 glottic cancer.", 2)], "T3"),
        ([CLINIC, prose("pT4a pN0")], "T3"),
        ([CLINIC, note("Restaged as cT4a N1 M0.", 2)], None),
        ([note("Squamous cell carcinoma of the left glottis, cT2 N1 M0.")], None),
        ([], None),
        ([CLINIC, *staged("cT2", "cN1")], "T2"),
        ([CLINIC, condition("C02.1", "second")], None),
    ],
    ids=["repeated", "operated", "restaged", "rewritten", "deleted", "coded", "second cancer"],
)
def test_a_confirmation_holds_only_while_the_chart_bears_it_out(chart_now, expected):
    assert coded_t(after(decide([CLINIC], CT, "T3"), *chart_now)) == expected


def test_confirmed_prose_gives_the_estimate_that_codes_give():
    def confirm(chart):
        slots = (to_review(chart)[Slot(FactName(name))] for name in "tnm")
        return with_confirmed(chart, [each.decide(each.value, None, NOW, 7) for each in slots])

    handler = load_model(shipped_bundle("survival-pretreatment"), None)
    row = {"age": "60", "sex": "male", "site": "larynx", "t": "T3", "n": "N1", "m": "M0"}
    coded = as_resources(row | {"ajcc_edition": 7})
    clinic = note("Squamous cell carcinoma of the larynx, cT3 N1 M0.", 1)
    confirmed = ehr.estimate(handler, *coded[:2], clinic, change=confirm, is_calibrated=True)
    assert confirmed.survival == ehr.estimate(handler, *coded, is_calibrated=True).survival
    assert any("confirmed" in each for each in confirmed.assumptions)


def test_a_confirmed_report_is_a_label_until_it_is_amended():
    with pytest.raises(NoLabelError):
        label(read(CANCER, prose("pT3 pN0")))
    decided = decide([prose("pT3 pN0")], PT, "T3")
    assert label(after(decided, prose("pT3 pN0"))) == "T3"
    amended = prose("pT4a pN0", name="later", issued=1, status="amended")
    with pytest.raises(NoLabelError):
        label(after(decided, prose("pT3 pN0"), amended))


def test_a_misread_synoptic_line_can_be_corrected_and_a_disagreement_settled():
    line, other = report(synoptic("pT Category: pT3")), note("Pathology: pT2 N0.", 1)
    assert label(after(decide([line], PT, "T4a"), line)) == "T4"
    assert read(CANCER, line, other).disputed
    assert label(after(decide([line, other], PT, "T3"), line, other)) == "T3"


def test_a_note_does_not_date_the_operation_that_it_tells_of():
    letter = note("Squamous cell carcinoma of the glottis, pT3 N0.", 2)
    with pytest.raises(HyoidError, match="date of the operation"):
        decide([letter], PT, "T3")
    assert label(after(decide([letter], PT, "T3", days=10), letter)) == "T3"
    chart = after(decide([letter], PT, "T3", days=40), letter)
    assert timing_of(chart, NOW - timedelta(15)).phase == Phase.POST_TREATMENT
    with pytest.raises(NoLabelError):
        label(chart)


def test_a_rejected_pathologic_stage_does_not_make_the_patient_untreated():
    chart = after(decide([prose("pT3")], PT, None), prose("pT3"))
    assert timing_of(chart, NOW).phase != Phase.PRE_TREATMENT


def test_a_model_of_an_earlier_scan_is_not_given_what_was_typed_later():
    scanned = NOW - timedelta(5)
    assert coded_t(after(decide([CLINIC], CT, "T3"), CLINIC).as_of(scanned)) == "T3"
    assert coded_t(after(decide([CLINIC], CT, "T4a"), CLINIC).as_of(scanned)) is None


def test_confirming_makes_nothing_final_and_makes_no_biopsy_a_resection():
    early = prose("pT3 pN0", status="preliminary")
    assert coded_t(after(decide([early], PT, "T3"), early), pathologic=True) is None
    biopsy = report(synoptic("Perineural Invasion: Not identified", operation="Incisional biopsy"))
    assert not after(decide([biopsy], PERINEURAL, "negative", days=7), biopsy).results


def test_metastasis_is_never_overruled():
    with pytest.raises(HyoidError, match="M1"):
        decide([note("Stage cT3 N2b M1.")], CM, "M0")
    chart = after(decide([CLINIC], CM, "M0"), CLINIC, note("Stage cT3 N2b M1.", 30))
    assert (spread_of(chart).extent, known_facts(chart)["m"].value) == (Extent.PRESENT, "M1")
    assert spread_of(after(decide([], CM, "M1", days=3))).extent == Extent.PRESENT


@pytest.mark.parametrize(
    ("resources", "days", "message"),
    [(staged("cT2", "cN0"), 1, "coded in the EHR"), ([], None, "date of the"), ([], -1, "future")],
)
def test_a_value_that_cannot_be_entered_says_why(resources, days, message):
    with pytest.raises(HyoidError, match=message):
        decide(resources, CT, "T3", days)


@pytest.mark.parametrize(
    ("slot", "text", "value"),
    [(PT, " pt4A", "T4a"), (DEPTH, "4,5 mm", 4.5), (PERINEURAL, "Present", "positive")],
)
def test_a_value_may_be_typed_as_people_write_it(slot, text, value):
    assert to_review(read(CANCER))[slot].parse(text) == value


@pytest.mark.parametrize(
    ("slot", "text"),
    [(PT, "cT3"), (PT, "ypT3"), (PT, "T3d"), (DEPTH, "2 cm"), (DEPTH, "900"), (PERINEURAL, "?")],
)
def test_a_value_of_another_kind_is_refused(slot, text):
    with pytest.raises(HyoidError, match="must be"):
        to_review(read(CANCER))[slot].parse(text)
