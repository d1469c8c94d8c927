"""Survival, from a table or a record to its own report."""

import csv
import json

import ehr
import needs
import pydicom
import pytest
from driving import analyze, hyoid
from ehr import as_resources, coded, condition, days_ago, observation, procedure, staged
from samples import assert_conforms, report_items, report_text

from handlers.errors import NotAssessedError
from models.bundle import Bundle
from models.errors import HyoidError
from models.shipped import shipped_bundle
from node.analysis.loading import load_model
from node.cohort.survival_table import read_followed
from scripts import survival_inflation, survival_tables

BEFORE, ORAL = "survival-pretreatment", "survival-oral"
SOURCES = {"radcure": "radcure.xlsx", "tcga": "tcga-hnsc.csv", "hancock": "hancock"}
THROAT = {"age": "60", "sex": "male", "site": "oropharynx", "t": "T3", "n": "N2b", "m": "M0"}
THROAT |= {"ajcc_edition": 7, "hpv": "positive", "ecog": "1", "smoking": "never"}
MOUTH = THROAT | {"site": "oral cavity", "hpv": None, "margin": "negative"}
OF_THE_LUNG = observation("21907-1", "cM1c", id="m", focus=[{"reference": "Condition/lung"}])


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("survival")
    for name, source in SOURCES.items():
        survival_tables.write_table(name, needs.data(f"clinical/{source}"), folder / f"{name}.csv")
    return folder


@pytest.fixture(scope="module")
def handlers():
    return {name: load_model(shipped_bundle(name), None) for name in (BEFORE, ORAL)}


def rows_of(table):
    with table.open() as file:
        return list(csv.DictReader(file))


def write_rows(rows, path, **dialect):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


def assess(handler, resources):
    return ehr.estimate(handler, *resources, is_calibrated=True)


def by_table(model, rows, folder):
    table = write_rows(rows, folder / "some.csv")
    scores = json.loads(
        hyoid("evaluate", model, "--cohort", table, "--out", folder, "--json").stdout
    )
    return scores, {each["patient_id"]: each for each in rows_of(folder / "predictions.csv")}


@pytest.mark.parametrize(("model", "name", "step"), [(BEFORE, "radcure", 40), (ORAL, "tcga", 6)])
def test_real_rows_as_fhir_give_what_the_table_gives(handlers, tables, tmp_path, model, name, step):
    rows = rows_of(tables / f"{name}.csv")[::step]
    scores, predictions = by_table(model, rows, tmp_path)
    assert scores["seen_in_training"] == scores["n"] == len(rows)
    compared = 0
    for row in rows:
        resources, expected = (
            as_resources(row, pathologic=model == ORAL),
            predictions[row["patient_id"]],
        )
        if expected["not_assessed"]:
            with pytest.raises(NotAssessedError):
                assess(handlers[model], resources)
            continue
        prognosis, compared = assess(handlers[model], resources), compared + 1
        for years, chance in prognosis.survival.items():
            assert chance.value == pytest.approx(
                float(expected[f"alive_at_{12 * years}_months"]), abs=2e-6
            )
            assert chance.low < chance.value < chance.high
    assert compared > 0.85 * len(rows)


def test_analyze_gives_a_real_scan_a_survival_report_and_says_nothing_of_it_elsewhere(
    real_ct, tables, tmp_path
):
    scan = real_ct("neck-picker")
    header = pydicom.dcmread(next(path for path in scan.rglob("*") if path.is_file()))
    rows = [each for each in rows_of(tables / "radcure.csv") if each["hpv"]][:20]
    row = next(each for each in rows if each["sex"][0].upper() == (header.PatientSex or "M"))
    bundle = tmp_path / "record.json"
    patient, *chart = as_resources(row, header.PatientID)
    patient["name"] = [{"text": str(header.PatientName)}]  # the scan has no birth date
    bundle.write_text(json.dumps(ehr.searchset(patient, *chart)))
    (study,) = analyze(scan, tmp_path / "out", "--fhir-bundle", bundle)

    (finding,) = study["findings"]
    expected = float(by_table(BEFORE, rows, tmp_path)[1][row["patient_id"]]["alive_at_60_months"])
    assert (finding["model"], sum(finding["probabilities"].values())) == (BEFORE, pytest.approx(1))
    (path,) = (tmp_path / "out").glob("*-survival.dcm")
    assert_conforms(path)
    report = pydicom.dcmread(path)
    numbers = {
        item.ConceptNameCodeSequence[0].CodeMeaning: item.MeasuredValueSequence[0].NumericValue
        for item in report_items(report)
        if item.ValueType == "NUM"
    }
    assert numbers["Predicted 5-year survival"] == pytest.approx(100 * expected, abs=0.051)
    assert sum("Probability of living" in name for name in numbers) == 6
    for words in (
        "Assumes definitive radiotherapy; not for choosing treatment",
        "46 days",
        finding["drivers"][0],
        "not been checked on this hospital",
        "Research use",
    ):
        assert words in report_text(report)
    assert "leans" not in report_text(report) and "rules" not in finding
    for other in set((tmp_path / "out").glob("*.dcm")) - {path}:
        assert b"urvival" not in other.read_bytes()


@pytest.mark.parametrize(
    ("model", "resources", "reason"),
    [
        (BEFORE, as_resources(THROAT | {"site": "other head and neck"}), "the model is not for"),
        (BEFORE, as_resources(THROAT | {"m": "M1"}), "distant"),
        (BEFORE, [*as_resources(THROAT), condition("C78.0", "lungs")], "distant"),
        (
            BEFORE,
            [*as_resources(THROAT), condition(name="again", clinicalStatus=coded("recurrence"))],
            "recurrent",
        ),
        (BEFORE, [*as_resources(THROAT), procedure("Radiotherapy")], "before treatment"),
        (BEFORE, [*as_resources(THROAT), observation("31206-6", "Lymphoma")], "not a carcinoma"),
        (BEFORE, [*as_resources(THROAT), condition("C34.1", "lung"), OF_THE_LUNG], "distant"),
        (
            BEFORE,
            [*as_resources(THROAT), condition(name="first", recordedDate=days_ago(900))],
            "6 months",
        ),
        (
            BEFORE,
            [*as_resources(THROAT), condition("C78.0", "x", clinicalStatus="active")],
            "not be read",
        ),
        (BEFORE, as_resources(THROAT | {"age": "15"}), "for ages"),
        (BEFORE, as_resources(THROAT | {"t": "TX", "n": None}), "too few inputs"),
        (BEFORE, [condition(), ehr.document("cT3 N1 M0"), observation("89247-1", 1)], "too few"),
        (BEFORE, [condition(), *staged("T3", None)], "too few inputs"),
        (BEFORE, [ehr.patient(deceasedBoolean=True), *as_resources(THROAT)[1:]], "has died"),
        (ORAL, as_resources(THROAT, pathologic=True), "only oral cavity"),
        (ORAL, as_resources(MOUTH), "for use after surgery"),
        (ORAL, [*as_resources(MOUTH, pathologic=True), procedure("Glossectomy", 200)], "6 months"),
        (
            ORAL,
            [*as_resources(MOUTH, pathologic=True), procedure("Radiotherapy", 60)],
            "came before",
        ),
    ],
)
def test_a_patient_unlike_the_cohort_is_not_assessed(handlers, model, resources, reason):
    with pytest.raises(NotAssessedError, match=reason):
        assess(handlers[model], resources)


def test_what_is_missing_or_does_not_convert_is_named_and_widens_the_interval(handlers):
    whole = assess(handlers[BEFORE], as_resources(THROAT))
    stale = observation("89247-1", 0, effectiveDateTime=days_ago(900))
    partial = THROAT | {"n": "N1", "ajcc_edition": 8, "hpv": None, "ecog": None}
    less = assess(handlers[BEFORE], [*as_resources(partial), stale])
    assert (whole.missing, less.missing) == (
        (),
        ("N category, which converts only to a range", "HPV or p16", "ECOG"),
    )
    assert "N1 in AJCC 8 is taken as N1 to N2b in AJCC 7." in less.conversions
    assert less.survival[5].high - less.survival[5].low > 2 * (
        whole.survival[5].high - whole.survival[5].low
    )


def test_another_cancer_and_a_rare_histology_are_said_not_to_be_allowed_for(handlers):
    more = (
        condition("C61", "prostate"),
        observation("31206-6", "Adenoid cystic carcinoma", focus=ehr.OUR_CANCER),
    )
    assumed = assess(handlers[BEFORE], [*as_resources(THROAT), *more]).assumptions
    assert sum("not allowed for" in each for each in assumed) == 2


def test_a_column_under_another_name_is_reported_as_absent(tables, tmp_path):
    rows = [
        {k.replace("ecog", "fitness"): v for k, v in row.items()}
        for row in rows_of(tables / "radcure.csv")[:20]
    ]
    assert by_table(BEFORE, rows, tmp_path)[0]["inputs_absent"] == ["ecog"]


def test_columns_and_numbers_as_a_spreadsheet_has_them(tmp_path):
    header = "Patient ID,T stage,N-Category,Gender,Primary Site,Positive nodes,Age,Months,Died"
    (tmp_path / "t.csv").write_text(f"{header}\n1,T2,N1,F,tonsil,98,6.10E+01,8.57E+01,0")
    (patient,) = read_followed(tmp_path / "t.csv")
    facts = patient.facts
    assert (facts.t, facts.n, facts.sex, facts.site) == ("T2", "N1", "female", "oropharynx")
    assert (facts.age, patient.months, facts.results) == (61, 85.7, {})
    (tmp_path / "t.csv").write_text("patient_id,cT,pT,months,died\n1,T2,T3,5,0")
    with pytest.raises(HyoidError, match="has both ct and pt"):
        read_followed(tmp_path / "t.csv")


@pytest.mark.parametrize("name", [BEFORE, ORAL])
def test_a_shipped_model_is_no_worse_than_cox_and_better_than_stage(name):
    found = shipped_bundle(name).manifest.evaluation["cross_validation"]["differences"]
    against = {each["against"]: each["c_index"] for each in found if each["model"] == "ensemble"}
    assert against["cox"]["high"] > 0 and against["stage_alone"]["low"] > 0


@pytest.mark.slow
def test_the_oral_model_is_rebuilt_from_its_table_however_that_is_saved(tables, tmp_path):
    def as_people_write(row):
        spelt = {column.upper(): value.upper().replace(".", ",") for column, value in row.items()}
        return spelt | {"DIED": "Dead" if row["died"] == "1" else "Alive"}

    rows = list(map(as_people_write, reversed(rows_of(tables / "tcga.csv"))))
    table, out = write_rows(rows, tmp_path / "oral.csv", delimiter=";"), tmp_path / "oral"
    hyoid("train", "survival", "--cohort", table, "--test", tables / "hancock.csv", "--out", out)
    rebuilt, shipped = Bundle.read(out).manifest, shipped_bundle(ORAL).manifest
    assert rebuilt.settings["moment"] == "after-surgery"
    for split, scores in shipped.evaluation.items():
        assert rebuilt.evaluation[split]["n"] == scores["n"]
        assert rebuilt.evaluation[split]["c_index"] == pytest.approx(scores["c_index"], abs=0.01)


def test_oversampling_before_the_split_inflates_the_forests_accuracy(tables, monkeypatch):
    monkeypatch.setattr(survival_inflation.RECIPE, "epochs", 1)
    found = survival_inflation.inflation(tables / "tcga.csv")
    honest, after, before = (
        found[way][2]
        for way in ("neither", "oversampled after the split", "oversampled before the split")
    )
    assert before.low > max(honest.high, after.high)


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        ("2,T5,10,1", "row 3: t 'T5' is not a value such as T4a"),
        ("2,T1,-3,1", "months '-3' is not a number"),
        ("2,T1,1500,1", "is it in days"),
        ("2,T1,10,2", "died '2' is not 1 or 0"),
        ("01,T1,10,1", "patient_id twice"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, fault):
    (tmp_path / "t.csv").write_text(f"patient_id,t,months,died\n1,T1,5,0\n{row}")
    with pytest.raises(HyoidError, match=fault):
        read_followed(tmp_path / "t.csv")
