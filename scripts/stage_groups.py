"""Holds the stage groups in RADCURE and TCGA against their own TNM, and lists each disagreement.

python scripts/stage_groups.py RADCURE TCGA
"""

import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from handlers.clinical import tnm
from handlers.clinical.sites import Site
from handlers.clinical.stage_groups import Grouping, Tnm

LATEST_EDITION = 7
"""Of both. TCGA's older ones are held against it too."""


def radcure(path: Path) -> Iterator[Grouping]:
    rows = pd.read_excel(path).rename(columns=str.strip)
    return _groupings(rows[["Ds Site", "T", "N", "M", "Stage"]])


def tcga(path: Path, kind: str) -> Iterator[Grouping]:
    """`kind` is `clinical` or `pathologic`."""
    columns = [f"{kind}_{part}" for part in ("T", "N", "M", "stage")]
    return _groupings(pd.read_csv(path)[["anatomic_neoplasm_subdivision", *columns]])


def _groupings(rows: pd.DataFrame) -> Iterator[Grouping]:
    """Of the rows with one of the five sites, a T, an N and a stage."""
    for site, t, n, m, stage in (map(str, row) for row in rows.itertuples(index=False)):
        sites, group = Site.named_in(site) - {Site.OTHER}, tnm.parse("stage", stage)
        parsed = tnm.parse("t", t.split(" (")[0]), tnm.parse("n", n), tnm.parse("m", m)
        if len(sites) == 1 and group and parsed[0] and parsed[1]:
            yield Grouping(Tnm(sites.pop(), *parsed, edition=LATEST_EDITION), group)


if __name__ == "__main__":
    sets = {f"TCGA {kind}": tcga(Path(sys.argv[2]), kind) for kind in ("clinical", "pathologic")}
    for name, found in {"RADCURE": radcure(Path(sys.argv[1])), **sets}.items():
        everyone = list(found)
        flagged = Counter(each for each in everyone if each.is_contradicted)
        print(f"{name}: {flagged.total()} of {len(everyone)} contradict their own TNM")
        for each, count in flagged.most_common():
            stated = each.tnm
            print(
                f"  {count} x {stated.site} {stated.t} {stated.n} {stated.m or 'MX'}: "
                f"recorded {each.documented}, derived {' or '.join(stated.groups())}"
            )
