"""A toy kind of model with a value of its own: the lamp's power, by a straight line."""

import json
from dataclasses import dataclass
from datetime import date
from typing import ClassVar

import numpy as np
from pydantic import Field

from handlers.contract.evidence import Evidence
from handlers.contract.finding import Finding, Question
from handlers.contract.task import Task
from handlers.geometry.field_of_view import field_of_view
from handlers.geometry.images import Modality, ViewPlan, Views
from handlers.kinds.common.protocol import Evaluation, ModelKind, TrainOptions
from models.bundle import CARD, Bundle, Manifest

PLAN = ViewPlan(pixels=32)


def prepare(case, plan):
    photos = case.endoscopy.photos
    return Views(np.stack([field_of_view(each.decode(), plan.pixels) for each in photos]), photos)


TASK = Task(
    name="lamp",
    purpose="Learn the lamp's power.",
    question=Question("PRED_LAMP", "Lamp power"),
    kind="lamp",
    modality=Modality.ENDOSCOPY,
    prepare=prepare,
)


@dataclass(frozen=True)
class Power:
    kind: ClassVar[str] = "power"
    watts: float

    answer = property(lambda self: f"{self.watts:.0f} W")
    label = property(lambda self: "bright" if self.watts > 80 else "dim")
    claim = property(lambda self: round(self.watts))
    numbers = property(lambda self: [self.watts])


class Lamp:
    target = TASK.target(None, ())

    def __init__(self, line):
        self.line = line

    def watts(self, pixels):
        return float(np.polyval(self.line, pixels.mean()))

    def assess(self, case):
        power = Power(self.watts(prepare(case, PLAN).pixels))
        return Finding(TASK.question, None, power, "Read from the photographs.", (), "A toy.")


class LampOptions(TrainOptions):
    degree: int = Field(default=2, ge=1, description="Of the polynomial.")


class LampKind(ModelKind):
    options = LampOptions
    uses_gpu = False

    def load(self, task, bundle, decrypt):
        return Lamp(json.loads(bundle.contents["line.json"]))

    def train(self, run, options, context):
        patients, _ = context.labelled(run.cohort, run.task).prepare(PLAN)
        means = [each.pixels.mean() for each in patients]
        line = np.polyfit(means, [float(each.label) for each in patients], options.degree)
        manifest = Manifest(
            name=run.name, task=TASK.name, trained_on=date.today(), settings={}, evaluation={}
        )
        files = {"line.json": json.dumps(list(line)).encode(), CARD: b"# Model card: a line\n"}
        return Bundle.assemble(manifest, files), None

    def evaluate(self, model, run, context):
        patients, _ = context.labelled(run.cohort, TASK).prepare(PLAN)
        truth = np.array([float(each.label) for each in patients])
        error = np.abs([model.watts(each.pixels) for each in patients] - truth).mean()
        headline = f"mean error {error:.1f} W"
        evidence = Evidence(
            data=f"a test on {run.cohort.name}",
            cases={"patients": len(patients)},
            headline=headline,
            beats_chance=error < np.abs(truth - truth.mean()).mean(),
            results=headline,
        )
        return Evaluation({"mean_error": error}, headline, evidence)


KIND = LampKind()
