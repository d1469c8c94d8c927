"""Writes a survival cohort table: python scripts/survival_tables.py SET SOURCE TABLE

radcure  RADCURE's clinical spreadsheet: carcinomas with a known primary, given definitive
         radiotherapy.
tcga     TCGA-HNSC's clinical table: oral cancers with no treatment before surgery.
hancock  HANCOCK's folder: oral cancers. It has no stage group and does not say its AJCC edition.
quebec   The clinical table of TCIA's Head-Neck-PET-CT: radiotherapy patients of four hospitals.
"""

import re
import sys
from collections.abc import Callable
from pathlib import Path

import pandas as pd

DAYS_A_MONTH = 365.25 / 12
RADCURE_SITES = {
    **{name: name for name in ("oropharynx", "larynx", "nasopharynx", "hypopharynx")},
    "lip & oral cavity": "oral cavity",
    **dict.fromkeys(
        ("nasal cavity", "paranasal sinus", "esophagus", "salivary glands"), "other head and neck"
    ),
}
TCGA_ORAL = (
    *("Oral Tongue", "Oral Cavity", "Floor of mouth", "Lip"),
    *("Buccal Mucosa", "Alveolar Ridge", "Hard Palate"),
)
HANCOCK_SITES = ("other head and neck", "hypopharynx", "larynx", "oral cavity", "oropharynx")
HANCOCK_T = ("Tis", "TX", "T1", "T1a", "T1b", "T2", "T3", "T4a", "T4b")
HANCOCK_N = ("NX", "N0", "N1", "N1a", "N2", "N2a", "N2b", "N2c", "N3", "N3b")
FOUND = {0: "negative", 1: "positive"}


def matching(column: pd.Series, pattern: str) -> pd.Series:
    return column.astype(str).str.strip().str.extract(pattern, flags=re.IGNORECASE, expand=False)


def radcure(source: Path) -> pd.DataFrame:
    rows = pd.read_excel(source).rename(columns=str.strip)
    failures = rows[["Local", "Regional", "Distant"]]
    table = pd.DataFrame(
        {
            "patient_id": rows["patient_id"],
            "age": rows["Age"],
            "sex": rows["Sex"].str.lower(),
            "site": rows["Ds Site"].str.strip().str.lower().map(RADCURE_SITES),
            "t": matching(rows["T"], r"^(T(?:is|[0-4X][ab]?))"),
            "n": matching(rows["N"], r"^(N[0-3X][abc]?)"),
            "m": matching(rows["M"], r"^(M[01X])"),
            "stage": matching(rows["Stage"], r"^(0|[IV]+[ABC]?)$"),
            "ajcc_edition": 7,
            "hpv": matching(rows["HPV"], "(positive|negative)").str.lower(),
            "ecog": matching(rows["ECOG PS"], r"^ECOG ([0-4])$"),
            "smoking": rows["Smoking Status"].map(
                {"Non-smoker": "never", "Ex-smoker": "former", "Current": "current"}
            ),
            "pack_years": pd.to_numeric(rows["Smoking PY"], errors="coerce"),
            "months": (rows["Length FU"] * 12).round(3),
            "died": (rows["Status"] == "Dead").astype(int),
            "recurrence": failures.isin(["Yes", "Persistent"]).any(axis=1).astype(int),
        }
    )
    carcinomas = "carcinoma|NPC|Adenoid|Adenosquamous|Neuroendocrine|^Undifferentiated|SNUC"
    is_carcinoma = rows["Path"].str.contains(carcinomas, case=False, na=False)
    is_definitive = ~rows["Tx Modality"].str.contains("Postop", na=False)
    return table[table["site"].notna() & is_carcinoma & is_definitive]


def tcga(source: Path) -> pd.DataFrame:
    rows = pd.read_csv(source, dtype=str)

    def number(column: str) -> pd.Series:
        return pd.to_numeric(rows[column], errors="coerce")

    def found(column: str) -> pd.Series:
        return rows[column].map({"NO": "negative", "YES": "positive"})

    spread = rows["presence_of_pathological_nodal_extracapsular_spread"]
    smoking = {"Lifelong Non-smoker": "never", "Current smoker": "current"}
    history = rows["tobacco_smoking_history"]
    has_stopped = history.str.contains("reformed", case=False, na=False)
    table = pd.DataFrame(
        {
            "patient_id": rows["bcr_patient_barcode"],
            "age": number("age_at_initial_pathologic_diagnosis"),
            "sex": rows["gender"].str.lower(),
            "site": "oral cavity",
            "t": matching(rows["pathologic_T"], r"^(T.*)"),
            "n": matching(rows["pathologic_N"], r"^(N.*)"),
            "m": matching(rows["pathologic_M"], r"^(M[01])").fillna(
                matching(rows["clinical_M"], r"^(M[01])")
            ),
            "stage": matching(rows["pathologic_stage"], r"^Stage (.*)"),
            "ajcc_edition": matching(rows["system_version"], r"^([4-7])"),
            "smoking": history.map(smoking).mask(has_stopped, "former"),
            "pack_years": number("number_pack_years_smoked"),
            "grade": matching(rows["neoplasm_histologic_grade"], r"^(G[1-4])"),
            "perineural_invasion": found("perineural_invasion_present"),
            "lymphovascular_invasion": found("lymphovascular_invasion_present"),
            "extranodal_extension": matching(spread, "^(No|Micro|Gross)").map(
                {"No": "negative", "Micro": "positive", "Gross": "positive"}
            ),
            "margin": matching(rows["margin_status"], "^(Negative|Close|Positive)").str.lower(),
            "positive_nodes": number("number_of_lymphnodes_positive_by_he"),
            "months": (number("OS.time") / DAYS_A_MONTH).round(3),
            "died": number("OS").astype(int),
            "recurrence": number("PFI").astype(int),
        }
    )
    is_untreated = rows["history_of_neoadjuvant_treatment"] == "No"
    return table[rows["anatomic_neoplasm_subdivision"].isin(TCGA_ORAL) & is_untreated]


def hancock(source: Path) -> pd.DataFrame:
    clinical, pathological, targets = (
        pd.read_csv(source / f"{name}.csv") for name in ("clinical", "pathological", "targets")
    )
    rows = clinical.merge(pathological, on="patient_id").merge(targets, on="patient_id")

    def named(column: str, names: tuple[str, ...]) -> pd.Series:
        return rows[column].map(dict(enumerate(names)))

    vessels = rows[["lymphovascular_invasion_L", "vascular_invasion_V"]].max(axis=1)
    table = pd.DataFrame(
        {
            "patient_id": rows["patient_id"],
            "age": rows["age_at_initial_diagnosis"],
            "sex": named("sex", ("male", "female")),
            "site": named("primary_tumor_site", HANCOCK_SITES),
            "t": named("pT_stage", HANCOCK_T),
            "n": named("pN_stage", HANCOCK_N),
            "m": named("primarily_metastasis", ("M0", "M1")),
            "smoking": named("smoking_status", ("former", "never", "current")),
            "grade": named("grading", ("G1", "G2", "G3")),
            "perineural_invasion": rows["perineural_invasion_Pn"].map(FOUND),
            "lymphovascular_invasion": vessels.map(FOUND),
            "extranodal_extension": rows["perinodal_invasion"].map(FOUND),
            "margin": named("resection_status", ("negative", "positive", "positive")),
            "positive_nodes": rows["number_of_positive_lymph_nodes"],
            "depth_mm": rows["infiltration_depth_in_mm"],
            "months": (rows["days_to_last_information"] / DAYS_A_MONTH).round(3),
            "died": (rows["survival_status"] == "deceased").astype(int),
        }
    )
    return table[table["site"] == "oral cavity"]


def quebec(source: Path) -> pd.DataFrame:
    rows = pd.read_csv(source, sep=";", encoding="utf-8-sig", keep_default_na=False)

    def days_to(event: str) -> pd.Series:
        (column,) = (each for each in rows if f"diagnosis to {event}" in each)
        return pd.to_numeric(rows[column], errors="coerce")

    days = days_to("Death").fillna(days_to("last follow-up"))
    table = pd.DataFrame(
        {
            "patient_id": rows["Patient #"],
            "age": rows["Age"],
            "sex": rows["Sex"],
            "site": rows["Primary Site"].str.lower(),
            "t": rows["T-stage"],
            "n": rows["N-stage"],
            "m": rows["M-stage"],
            "stage": matching(rows["TNM group stage"], r"^Sta[gd]e ?([IV]+[ABC]?)$"),
            "ajcc_edition": 7,
            "hpv": rows["HPV status"].map({"+": "positive", "-": "negative"}),
            "months": (days / DAYS_A_MONTH).round(3),
            "died": rows["Death"],
        }
    )
    return table[table["site"] != "unknown"]


SETS: dict[str, Callable[[Path], pd.DataFrame]] = {
    each.__name__: each for each in (radcure, tcga, hancock, quebec)
}


def write_table(name: str, source: Path, table: Path) -> None:
    table.parent.mkdir(parents=True, exist_ok=True)
    SETS[name](source).dropna(subset="months").to_csv(table, index=False)


if __name__ == "__main__":
    write_table(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
