"""Fills a node's database with copies of its one delivered study, each under another patient."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date, timedelta
from itertools import chain
from typing import Any

from sqlalchemy import func, insert, select

from node.monitoring.predictions import Predicted
from node.storage import identities
from node.storage.database.schema import (
    Base,
    Instance,
    Outcome,
    ResultInstance,
    ResultSet,
    Segment,
    StoredPrediction,
    Study,
    StudyIdentity,
)
from node.storage.overview import results_context, stored_results
from node.storage.reasons import Code, Reason
from node.storage.store import Store

BATCH = 1000
SECONDS_APART = 25
"""So 100,000 studies fill the 30 days for which images are kept, and none has expired."""
HELD_EVERY = 10

Row = dict[str, Any]


def uid_of(number: int) -> str:
    return f"2.25.{10**36 + number * 7919**7 % 10**36}"


def add_copies(store: Store, study_uid: str, count: int) -> None:
    """A copy has its name, findings, prediction and result set. It lists only one image."""
    key, results = store.key, stored_results(store, study_uid)
    label = identities.labels_of(store, [study_uid])[study_uid]
    with store.database.reading() as session:
        tables = Study, Segment, Instance, ResultSet, ResultInstance
        first = {
            t: dict(session.execute(select(t.__table__)).mappings().first() or {}) for t in tables
        }
        predicted = Predicted.read(key, session.scalars(select(StoredPrediction)).one())
        last_set = session.scalar(select(func.max(ResultSet.id))) or 0

    def rows_of(number: int) -> Iterator[tuple[type[Base], Row]]:
        uid, patient_id, age = uid_of(number), f"ID{number:06}", (count - number) * SECONDS_APART
        own = {"study_uid": uid}
        whose = {"patient_digest": store.patient_digest(patient_id)}
        times = {e: first[Study][e] - age for e in ("last_arrival_at", "assessed_at", "settled_at")}
        study = first[Study] | times | whose | {"uid": uid}
        study["sealed_results"] = key.encrypt(results, results_context(uid))
        if is_held := number % HELD_EVERY == 0:
            study |= {
                "outcome": Outcome.HELD,
                "reason": (Reason(Code.NO_INDICATION, destination="a"),),
            }
        yield Study, study
        yield Segment, first[Segment] | own | whose | {"name": f"copy{number}"}
        yield Instance, first[Instance] | own | {"segment": f"copy{number}"}
        if not is_held:
            set_id = last_set + 1 + number
            yield ResultSet, first[ResultSet] | own | whose | {"id": set_id}
            file = {"sop_instance_uid": f"{uid}.1", "result_set_id": set_id, "sealed_file": b""}
            yield ResultInstance, first[ResultInstance] | file
        prediction = predicted.model_copy(update={"patient_id": patient_id}).encrypted(key, uid)
        yield StoredPrediction, own | {"sealed_findings": prediction}
        row = StudyIdentity(**own, **whose, arrivals=study["arrivals"])
        day = str(date.today() - timedelta(seconds=age))
        name = f"Family{_letters(number)}, Given"
        told = {"patient_id": patient_id, "accession": f"A{number}", "study_date": day}
        identities.write_label(row, key, replace(label, name=name, **told, **whose))
        yield StudyIdentity, {e.name: getattr(row, e.name) for e in StudyIdentity.__table__.columns}

    for start in range(0, count, BATCH):
        by_table: dict[type[Base], list[Row]] = {}
        for table, row in chain(*map(rows_of, range(start, min(start + BATCH, count)))):
            by_table.setdefault(table, []).append(row)
        with store.database.writing() as session:
            for table, rows in by_table.items():
                session.execute(insert(table), rows)


def _letters(number: int) -> str:
    return "".join(chr(ord("a") + int(digit)) for digit in str(number))
