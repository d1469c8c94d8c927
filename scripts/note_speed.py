"""Times the reading of long notes, and of notes that are awkward to read.

python scripts/note_speed.py
"""

import random
import re
import time
from collections.abc import Callable

from handlers.clinical.text.facts.reader import facts_in
from handlers.clinical.text.reader import read_text

LENGTHS = (50_000, 100_000, 200_000)
VISIT = """Follow-up visit 12
HPI: A man of 61 with a cT3 N1 M0 squamous cell carcinoma of the left vocal cord, p16 negative.
He reports hoarseness for 4 months and has lost 3 kg. He denies pain, fever and shortness of breath.
Medications: lisinopril 10 mg daily, omeprazole 20 mg daily. He lives with his wife and still works.
Exam: Blood pressure 132/81, pulse 72. The left cord is fixed. The lungs are clear on both sides.
Labs: sodium 139, potassium 4.1, creatinine 0.9, haemoglobin 13.2, platelets 250.
Plan: We discussed laryngectomy and chemoradiation. He will see the dietitian within 2 weeks.

"""
REPORT = """SURGICAL PATHOLOGY REPORT
Procedure: Total laryngectomy
Tumor Site: Larynx, glottis
Tumor Size: 3.2 cm
Histologic Type: Squamous cell carcinoma
Perineural Invasion: Present
Margins: All margins negative for invasive tumor, closest 4 mm
Number of Lymph Nodes Examined: 34
pT Category: pT3
"""


def repeated(text: str) -> Callable[[int], str]:
    return lambda length: (text * (length // len(text) + 1))[:length]


def varied(text: str) -> Callable[[int], str]:
    """Each copy has other numbers, so that it cannot be skipped as a repetition."""
    draw = random.Random(0).randrange
    return lambda n: re.sub(r"(?<= )\d\d?\b", lambda _: str(draw(1, 99)), repeated(text)(n))[:n]


def around(filler: str) -> Callable[[int], str]:
    return lambda length: f"{REPORT}Margins{repeated(filler)(length - len(REPORT) - 15)}negative"


NOTES = {
    "clinic visits": varied(VISIT),
    "clinic visits on one line": varied(VISIT.replace("\n", " ")),
    "synoptic reports": varied(REPORT),
    "synoptic reports on one line": varied(REPORT.replace("\n", " ")),
    "plans and past treatments": varied("We plan radiotherapy in 2 weeks. He had a glossectomy. "),
    "tables": varied("PNI\tLVI\tDOI\nNo\tYes\t 4 mm\n"),
    "markup": around("<b "),
    "one label, repeated": repeated("Perineural invasion: "),
    "one finding, repeated": varied("No PNI in 2 of 34 nodes. "),
    "no punctuation": repeated("left tonsil carcinoma with no margin "),
    "spaces": around(" "),
    "dots": around("."),
    "empty lines": around("\n"),
    "empty boxes": around("[ ] "),
    "digits": around("1"),
    "one word": around("a"),
}


def seconds(text: str) -> float:
    start = time.process_time()
    read_text(text)  # these are the two readers that each note of a chart goes through
    facts_in(text)
    return time.process_time() - start


def fastest(text: str) -> float:
    """Other work on the machine can only slow a run down."""
    return min(seconds(text) for _ in range(3))


if __name__ == "__main__":
    print(f"{'CPU seconds for this many characters':38}", *(f"{each:8,}" for each in LENGTHS))
    for name, note in NOTES.items():
        print(f"{name:38}", *(f"{fastest(note(length)):8.2f}" for length in LENGTHS))
