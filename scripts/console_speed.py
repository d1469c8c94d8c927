"""Times the console's list, search and export on a synthetic database, in processor seconds."""

import statistics
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

from pydicom import Dataset

from node.config.settings import NodeSection
from node.console.listing import Listing, export_rows, rows_of
from node.console.pages.studies import PAGE_ROWS
from node.console.search import StudyIndex
from node.storage import identities
from node.storage.database.schema import Outcome, Study, StudyIdentity
from node.storage.store import Store, create_key_if_new

STUDIES = 20_000


def fill(store: Store) -> None:
    with store.database.writing() as session:
        for n in range(STUDIES):
            held = {"needs_work": False, "outcome": Outcome.HELD, "sealed_results": bytes(3000)}
            session.add(Study(uid=f"2.25.{n}", last_arrival_at=n, **held))
        session.flush()
        for n in range(STUDIES):
            header, row = Dataset(), StudyIdentity(study_uid=f"2.25.{n}", arrivals=0)
            header.PatientName, header.PatientID = f"Family{n}^Given", f"ID{n}"
            identities.write_label(row, store.key, identities.PatientLabel.of(header, ""))
            session.add(row)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        node = NodeSection(data_dir=Path(folder, "data"), keys_dir=Path(folder, "keys"))
        create_key_if_new(node)
        fill(store := Store.open(node))
        listing, index = Listing(store, None, ""), StudyIndex(store)
        steps: dict[str, Callable[[], object]] = {
            "a page": lambda: (listing.counts(), rows_of(store, listing.study_uids(0, PAGE_ROWS))),
            "search by ID": lambda: index.matching("ID77"),
            "search by name": lambda: index.matching("family given"),
            "export": lambda: list(export_rows(store, listing.study_uids())),
        }
        for name, step in steps.items():
            seconds = timeit.repeat(step, timer=time.process_time, repeat=3, number=1)
            print(f"{name}: {statistics.median(seconds):.3f}")


if __name__ == "__main__":
    main()
