"""An app on MONAI Deploy App SDK, from a folder to a folder. It runs in the SDK's own venv."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from monai.deploy.conditions import CountCondition
from monai.deploy.core import Application, Operator
from monai.deploy.operators.dicom_data_loader_operator import DICOMDataLoaderOperator
from monai.deploy.operators.dicom_series_selector_operator import DICOMSeriesSelectorOperator
from monai.deploy.operators.dicom_series_to_volume_operator import DICOMSeriesToVolumeOperator
from monai.deploy.operators.dicom_text_sr_writer_operator import (
    DICOMTextSRWriterOperator,
    ModelInfo,
)

from node.base.stopwatch import stage, stopwatch
from scripts.benchmarks.answering import answering
from scripts.benchmarks.plain.recipe import Recipe
from scripts.benchmarks.plain.results import captures, in_words

SERIES = "study_selected_series_list"
RULES = {"selections": [{"name": "CT", "conditions": {"Modality": "(?i)CT"}}]}


def study(recipe: Recipe, folder: str, heatmaps: list[int], out: str) -> dict[str, object]:
    told: dict[str, object] = {}

    class Staging(Operator):
        """The SDK has no operator for a classifier's heatmaps or for a secondary capture."""

        def setup(self, spec: Any) -> None:
            spec.input("image")
            spec.input(SERIES)
            spec.output("text")

        def compute(self, inputs: Any, outputs: Any, _context: Any) -> None:
            image, series = inputs.receive("image"), inputs.receive(SERIES)[0].selected_series[0]
            source = series.series.get_sop_instances()[0].get_native_sop_instance()
            dz, dy, dx = (
                float(image.metadata()[f"{axis}_pixel_spacing"]) for axis in ("depth", "row", "col")
            )
            with stopwatch() as stages:
                answers = recipe.answers(image.asnumpy().astype(np.float32), (dz, dy, dx))
                with stage("rendering"):
                    for each in captures(source, answers, heatmaps):
                        each.save_as(Path(out, f"{each.SOPInstanceUID}.dcm"))
            probabilities = {each.task: list(each.probabilities.values()) for each in answers}
            told.update(stages=stages, probabilities=probabilities)
            outputs.emit(in_words(answers), "text")

    class App(Application):
        def compose(self) -> None:
            loader = DICOMDataLoaderOperator(
                self, CountCondition(self, 1), input_folder=Path(folder), name="loader"
            )
            selector = DICOMSeriesSelectorOperator(self, rules=json.dumps(RULES), name="selector")
            volume = DICOMSeriesToVolumeOperator(self, name="volume")
            staging = Staging(self, name="staging")
            writer = DICOMTextSRWriterOperator(
                self, output_folder=out, model_info=ModelInfo(name="untrained"), name="writer"
            )
            self.add_flow(loader, selector, {("dicom_study_list", "dicom_study_list")})
            for each in (volume, staging, writer):
                self.add_flow(selector, each, {(SERIES, SERIES)})
            self.add_flow(volume, staging, {("image", "image")})
            self.add_flow(staging, writer, {("text", "text")})

    App([]).run()
    return told


def main() -> None:
    answering(partial(study, Recipe([Path(sys.argv[1])])))
