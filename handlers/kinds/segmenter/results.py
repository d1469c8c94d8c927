"""A segmenter's results on a cohort: as text, as a page, as JSON, as a table and as evidence."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from handlers.contract.evidence import LEAST_OF_A_CLASS, Evidence, PredictionOutcome
from handlers.contract.finding import counted
from handlers.kinds.common.cards import describe_left_out, inline, render
from handlers.kinds.common.protocol import Evaluation, LeftOut
from handlers.kinds.segmenter import worst_cases
from handlers.kinds.segmenter.figures import LEAST_DICE, StructureFigures, size_pairs
from handlers.kinds.segmenter.scoring import SIZES, PatientScore
from handlers.kinds.segmenter.worst_cases import WorstCases
from models.bundle import Bundle
from models.estimates import Estimate, proportion
from models.evaluation import plots
from models.locator.scoring import MISSED_MM
from models.segmenter.settings import Label

TRAINING_UNKNOWN = (
    "Hyoid cannot know which patients an imported model was trained on. If any of them are in "
    "this table, the figures are too high."
)
TRAINING_KNOWN = "None of these patients has the ID or the scan of one that the model learnt from."
MOST_NAMED = 3
COUNTS = ("contoured", "missed", "outlined", "false")
COLUMNS = (
    *("row", "structure", "is_present", "is_outlined", "dice", "hd95_mm"),
    *("mean_surface_distance_mm", "is_wrong_side"),
    *(f"lesions_{each}" for each in COUNTS),
    *(f"{whose}_{size}" for size in SIZES for whose in ("contour", "model")),
    "not_scored",
)


@dataclass
class SegmenterResults:
    """It is filled one patient at a time, and read only once all have been added."""

    cohort: Path
    labels: Sequence[Label]
    left_out: LeftOut = field(default_factory=dict)
    is_held_out: bool = False
    """These are the test patients of the cohort that the model was trained on."""
    is_imported: bool = False
    flaw: str = ""
    """Why no approval can be based on it."""
    not_assessed: LeftOut = field(default_factory=dict)
    """Patients that the model is for, and whose scans it refused."""
    discarded: LeftOut = field(default_factory=dict)
    """Patients whose outlines no report would give. Each of their structures counts as missed."""
    replies: list[PredictionOutcome] = field(default_factory=list)
    scores: dict[str, list[PatientScore]] = field(default_factory=lambda: defaultdict(list))
    worst: dict[str, WorstCases] = field(default_factory=lambda: defaultdict(WorstCases))

    @cached_property
    def structures(self) -> dict[str, StructureFigures]:
        return {e.name: StructureFigures.of(e.role, self.scores[e.name]) for e in self.labels}

    @property
    def abstained(self) -> Estimate:
        return proportion([each.label is None for each in self.replies])

    @property
    def unscored(self) -> list[str]:
        return describe_left_out(self.left_out | self.not_assessed)

    @property
    def data(self) -> str:
        return f"a {'held-out ' if self.is_held_out else ''}test on {self.cohort.resolve().name}"

    @property
    def caveat(self) -> str:
        if self.flaw:
            return f"The figures may be too high, because {self.flaw}."
        return TRAINING_UNKNOWN if self.is_imported else TRAINING_KNOWN

    @cached_property
    def text(self) -> str:
        return self._render("segmenter-results.md")

    def figures(self) -> dict[str, Any]:
        return {name: each.model_dump(mode="json") for name, each in self.structures.items()}

    def verdicts(self) -> list[str]:
        """Says plainly whether training worked for each structure, and what to do next."""
        told = [each.verdict(name) for name, each in self.structures.items()]
        if self.shortfalls():
            told.append(
                f"An approval needs a median Dice of {LEAST_DICE}. Train for longer or on more "
                "patients, and check the contours of what was not learnt."
            )
        elif any(each.present < LEAST_OF_A_CLASS for each in self.structures.values()):
            told.append(
                f"An approval needs a test on {LEAST_OF_A_CLASS} patients with each structure, so "
                "evaluate the model on further patients."
            )
        return told

    def for_a_report(self) -> str:
        """What every report of a trained model says of its held-out test."""
        told = f"In a held-out test of {counted(len(self.replies), 'patient')}: {self._headline()}."
        if failed := [name for name, each in self.structures.items() if each.shortfalls(name)]:
            others = f" and {len(failed) - MOST_NAMED} more" if failed[MOST_NAMED:] else ""
            told += f" It did not learn {', '.join(failed[:MOST_NAMED])}{others}."
        return told

    def shortfalls(self, least: int = 0) -> list[str]:
        """Of the structures that have a Dice in at least `least` patients."""
        enough = ((name, each) for name, each in self.structures.items() if each.n >= least)
        return [told for name, each in enough for told in each.shortfalls(name)]

    def for_the_node(self, bundle: Bundle) -> Evaluation:
        shortfalls = self.shortfalls(LEAST_OF_A_CLASS)
        evidence = Evidence(
            data=self.data,
            cases={name: each.present for name, each in self.structures.items()},
            is_of_outlines=True,
            headline=self._headline(),
            beats_chance=not self.shortfalls(),
            shortfall=", and ".join(shortfalls[:MOST_NAMED]),
            flaw=self.flaw,
            results=self.text,
            replies=self.replies,
        )
        tables = {"patients.csv": [COLUMNS, *sorted(self._rows(), key=lambda row: row[0])]}
        page = partial(self._page, bundle)
        return Evaluation(self._as_json(bundle), self.text, evidence, page=page, tables=tables)

    def _headline(self) -> str:
        """Every report of an approved model prints it, so it stays short however many labels."""
        dices = [(each.dice, name) for name, each in self.structures.items() if each.dice]
        if len(dices) > MOST_NAMED:
            lowest, name = min(dices, key=lambda each: each[0].value)
            told = [
                f"the lowest median Dice of {len(dices)} structures was {lowest.describe()}, "
                f"for {name}"
            ]
        else:
            told = [f"median Dice for {name} {dice.describe()}" for dice, name in dices]
        if lesions := [each.lesions for each in self.structures.values() if each.lesions]:
            contoured, missed, _, false = (sum(getattr(e, n) for e in lesions) for n in COUNTS)
            told.append(f"it missed {missed} of {counted(contoured, 'lesion')}")
            told[-1] += f" and outlined {counted(false, 'false lesion')}"
        if refused := sum(each.label is None for each in self.replies):
            told.append(f"it did not assess {refused} of {len(self.replies)} scans")
        if self.is_imported:
            told.append("its training patients are not known, so may be among these")
        return "; ".join(told)

    def _as_json(self, bundle: Bundle) -> dict[str, Any]:
        return {
            "model": bundle.manifest.name,
            "sha256": bundle.sha256,
            "task": bundle.manifest.task,
            "n": len(self.replies),
            "abstained": self.abstained.model_dump(),
            "structures": self.figures(),
            "below_the_floor": self.shortfalls(),
            "not_assessed": self.not_assessed,
            "discarded": self.discarded,
            "left_out": self.left_out,
            "caveat": self.caveat,
        }

    def _rows(self) -> Iterator[list[Any]]:
        """The sizes are those of the first contoured lesion that the model found."""
        for name, scores in self.scores.items():
            for each in scores:
                distance, pair = each.distance, each.sizes[0] if each.sizes else ({}, {})
                cells = [
                    *(each.row, name, each.is_contoured, each.is_outlined, each.dice),
                    *((distance.hd95_mm, distance.mean_mm) if distance else (None, None)),
                    each.is_wrong_side,
                    *(getattr(each, count) for count in COUNTS),
                    *(whose.get(size) for size in SIZES for whose in pair),
                    None,
                ]
                yield [round(cell, 3) if isinstance(cell, float) else cell for cell in cells]
        for reason, rows in (self.left_out | self.not_assessed).items():
            yield from ([row, *[None] * (len(COLUMNS) - 2), reason] for row in rows)

    def _page(self, bundle: Bundle) -> str:
        return self._render(
            "segmenter-evaluation.html",
            bundle=bundle,
            plots={name: list(self._plots(name)) for name in self.structures},
            inline=inline,
            contour_colour=worst_cases.CONTOUR_COLOUR,
            model_colour=worst_cases.MODEL_COLOUR,
        )

    def _plots(self, name: str) -> Iterator[tuple[str, bytes]]:
        for size, error in self.structures[name].size_error.items():
            if error:
                pairs = np.concatenate(size_pairs(self.scores[name], size))
                yield SIZES[size], plots.bland_altman(pairs, error, SIZES[size])

    def _render(self, template: str, **values: object) -> str:
        return render(
            template,
            results=self,
            structures={name: e for name, e in self.structures.items() if e.present or e.absent},
            too_few={n: e for n, e in self.structures.items() if e.present < LEAST_OF_A_CLASS},
            least=LEAST_OF_A_CLASS,
            sizes=SIZES,
            missed_mm=MISSED_MM,
            lists={
                "Not assessed, and in no other figure": describe_left_out(self.not_assessed),
                "Outlines refused, and scored as missed": describe_left_out(self.discarded),
                "Left out": describe_left_out(self.left_out),
            },
            **values,
        )
