"""Reads a survival cohort: a table with one row for each patient, or a built cohort."""

import re
from collections import Counter
from pathlib import Path

from handlers.clinical import measures, tnm
from handlers.clinical.chart import StagePart
from handlers.clinical.measures import Measure
from handlers.clinical.sites import Site
from handlers.kinds.survival.facts import Followed, Moment, SurvivalFacts
from models.errors import HyoidError, listed
from node.cohort import cells
from node.cohort.folder import Folder
from node.cohort.followed import TITLES, missed_deaths
from node.cohort.table import TableRow, parse_rows, read_table

COLUMNS = ("patient_id", "months", "died")
OTHER_NAMES = {
    **{
        part: rf"(c|p|(clinical|pathologic(al)?|tnm|ajcc)_)?{part}_?(stage|category|class\w*)?"
        for part in "tnm"
    },
    "stage": r"((clinical|pathologic(al)?|tnm|ajcc|uicc|overall)_)?(group_)?stage(_group)?",
    "age": r"age_(at_diagnosis|\(?years\)?)",
    "sex": r"gender",
    "site": r"(primary|tumou?r|primary_tumou?r|disease)_site",
    "ajcc_edition": r"(ajcc|uicc|tnm|staging)(_edition|_version)|edition",
    "hpv": r"(hpv|p16)(_status)?",
    "ecog": r"ecog_(ps|score|(performance_)?status)|performance_status",
    "smoking": r"smoking_(status|history)",
    "pack_years": r"packyears|smoking_(py|pack_years)",
    "margin": r"margins|margin_status",
    "perineural_invasion": r"pni",
    "lymphovascular_invasion": r"lvi",
    "extranodal_extension": r"ene|ece",
    "depth_mm": r"(depth_of_invasion|doi)_\(?mm\)?",
}
MAX_PATIENTS = 20_000
MAX_MONTHS = 600
DIED = {
    **dict.fromkeys(("1", "yes", "y", "true", "dead", "died", "deceased"), True),
    **dict.fromkeys(("0", "no", "n", "false", "alive", "living", "censored"), False),
}
NOT_ASSESSED = ("x", "gx", "rx", "not tested", "not assessed", "not done", "equivocal")
A_RANGE = re.compile(r"[<>]=? ?\d+|(ECOG ?)?\d+ ?- ?\d+", re.IGNORECASE)
ELSEWHERE = re.compile(r"other|o?esophagus|unknown primary|skin|orbit|lacrimal gland", re.I)


def read_followed(table: Path) -> list[Followed]:
    """The patients, sorted by ID so that the order of the table's rows changes no result."""
    rows = read_table(table, COLUMNS, OTHER_NAMES)
    if len(rows) > MAX_PATIENTS:
        raise HyoidError(f"{table} has over {MAX_PATIENTS:,} patients, which is the limit.")
    cohort = parse_rows(rows, _followed)
    times = Counter(each.id for each in cohort)
    if twice := [f"row {r.number}" for r, e in zip(rows, cohort, strict=True) if times[e.id] > 1]:
        raise HyoidError(f"{table} has a patient_id twice. Keep one row for each:{listed(twice)}")
    return sorted(cohort, key=lambda each: each.id)


def followed_in(folder: Folder, moment: str | None) -> tuple[list[Followed], str]:
    """The patients who suit the moment, and why their survival may look too good, if it may."""
    members = folder.followed_members()
    chosen = Moment(moment or max(TITLES, key=lambda e: sum(e in m.baselines for m in members)))
    cohort = []
    for number, member in enumerate(members, 1):
        if at := member.baselines.get(chosen):
            facts, row = SurvivalFacts(**at.model_dump(exclude={"months"})), f"row {number}"
            cohort.append(Followed(member.pseudonym, row, facts, at.months, member.died, chosen))
    if not cohort:
        raise HyoidError(
            f"{folder.path} has no patients {TITLES[chosen].lower()}. `hyoid cohort show` says why."
        )
    fault = missed_deaths([each for each in members if chosen in each.baselines])
    return sorted(cohort, key=lambda each: each.id), "" if folder.terms.deaths_complete else fault


def _followed(row: TableRow) -> Followed:
    results = {m: _result(row, m) for m in Measure if m != Measure.HISTOLOGY}
    facts = SurvivalFacts(
        age=cells.age(row),
        sex=cells.sex(row),
        site=_site(row),
        t=_category(row, "t"),
        n=_category(row, "n"),
        m=_category(row, "m"),
        stage=_category(row, "stage"),
        edition=cells.ajcc_edition(row),
        results={measure: value for measure, value in results.items() if value is not None},
    )
    return Followed(cells.patient_id(row), row.cells["patient_id"], facts, _months(row), _died(row))


def _site(row: TableRow) -> Site | None:
    written = row.optional("site") or ""
    if len(named := Site.named_in(written)) == 1:
        return named.pop()
    return Site.OTHER if ELSEWHERE.fullmatch(written) else cells.site(row)


def _category(row: TableRow, part: StagePart) -> str | None:
    written = row.optional(part)
    if written is None or written.lower() in NOT_ASSESSED:
        return None
    bare = re.sub(r"(?<=\d)[.,]0$| ?\((\d|m)\)$", "", written)  # (2) and (m): several tumours
    if value := tnm.parse(part, bare) or tnm.parse(part, part + bare):
        return value
    example = {"t": "T4a", "n": "N2b", "m": "M0", "stage": "IVA"}[part]
    raise row.invalid(part, f"a value such as {example}")


def _result(row: TableRow, measure: Measure) -> str | float | None:
    written = row.optional(measure)
    if written is None or written.lower() in NOT_ASSESSED or A_RANGE.fullmatch(written):
        return None
    if measures.is_registry_code(measure, written):
        return None
    if (value := measures.parse(measure, written)) is not None:
        return value
    if measure in measures.LARGEST:
        raise row.invalid(measure, f"a number from 0 to {measures.LARGEST[measure]}")
    raise row.invalid(measure, f"one of {', '.join(measures.SPELLINGS[measure])}")


def _months(row: TableRow) -> float:
    written = row.required("months")
    if (months := measures.number_in(written)) is None:
        raise row.invalid("months", "a number")
    if months > MAX_MONTHS:
        raise HyoidError(f"months {written!r} is over {MAX_MONTHS}: is it in days?")
    return months


def _died(row: TableRow) -> bool:
    written = row.required("died")
    if (died := DIED.get(re.sub(r"[.,]0$", "", written.lower()))) is None:
        raise row.invalid("died", "1 or 0, yes or no")
    return died
