"""Times `hyoid cohort build survival` and a Bulk Data export, against the tests' mock EHR.

python -m scripts.benchmarks.survival_cohort PATIENTS [EXPORTED_CONDITIONS]
"""

import importlib
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from handlers.clinical.sites import Site
from node.cohort.patient_search import by_export

sys.path.insert(0, str(Path(__file__).parents[2] / "tests/support"))
ehr, past = map(importlib.import_module, ("ehr", "past_patients"))


@contextmanager
def timed(what: str) -> Iterator[None]:
    """The mock EHR runs in other threads, so its work is not counted."""
    began = time.thread_time()
    yield
    print(f"{what}: {time.thread_time() - began:.1f} CPU-seconds")


def time_a_build(patients: int) -> None:
    resources = [each for k in range(patients) for each in past.operated(k)]
    with (
        tempfile.TemporaryDirectory() as folder,
        past.node_with_ehr(Path(folder), past.indexed(resources)) as (run, requests),
    ):
        with timed(f"{patients} patients"):
            print(run("cohort", "build", "survival", "--out", Path(folder) / "cohort"))
        print(f"{len(requests)} requests")


def time_an_export(conditions: int) -> None:
    """One condition in a hundred is a cancer of the larynx. The rest have 2,000 other codes."""
    codes = (f"M{k % 1999 / 20:05.2f}" if k % 100 else "C32.0" for k in range(conditions))
    lines = (
        json.dumps(ehr.condition(code, subject={"reference": f"Patient/{k}"}))
        for k, code in enumerate(codes)
    )
    replies = {
        "Patient/$export": (202, b"", {"Content-Location": "/job"}),
        "job": {"output": [{"type": "Condition", "url": "/file"}]},
        "file": "\n".join(lines).encode(),
    }
    with ehr.scripted(replies) as (url, _), timed(f"{conditions} conditions"):
        print(len(by_export(ehr.settings(url), "Patient", tuple(Site))), "patients found")


if __name__ == "__main__":
    time_a_build(int(sys.argv[1]))
    for count in sys.argv[2:]:
        time_an_export(int(count))
