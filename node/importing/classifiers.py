"""Joins an ONNX classifier and its manifest into a bundle that has been seen to run."""

import math
from pathlib import Path

import numpy as np

from handlers.contract.criteria import CONTRAST
from handlers.geometry.images import ViewPlan
from handlers.kinds.classifier.imported import (
    NETWORK,
    WHAT_IT_LACKS,
    ImportedClassifierSettings,
    ImportedClassifyingHandler,
)
from handlers.kinds.common.cards import render
from models.bundle import CARD, IMPORTED_FORMAT, Bundle, Manifest
from models.classifier.imported import ImportedClassifier, OutputForm, are_probabilities
from models.classifier.imported_input import VIEWS_POINT, ImportedInput, InputForm
from models.classifier.model import Tuning
from models.errors import HyoidError
from models.onnx_files import OnnxModel, described
from node.importing.classifier_manifest import ClassifierManifest, InputSection
from node.importing.sources import hashes_of
from node.importing.trial_run import refused_if_it_fails

MOST_CHANNELS = 8


def classifier_bundle(source: Path, manifest: ClassifierManifest, name: str) -> Bundle:
    onnx, task, target = OnnxModel.read(source), manifest.task, manifest.predicted
    given = _input_of(onnx, manifest.input)
    _require_outputs(onnx.fixed(given.shape), manifest)
    classes = target.in_order(manifest.class_of_each_output)
    # As with Hyoid's own, a carcinoma in one photograph is not averaged away by the others.
    is_highest = given.form == InputForm.PHOTOS and target.positive in classes
    needs_contrast = any(e.if_contradicted == CONTRAST.if_contradicted for e in task.criteria)
    settings = ImportedClassifierSettings(
        target=target.name,
        classes=classes,
        sites=list(manifest.served_sites),
        ajcc_edition=manifest.ajcc_edition,
        plan=_plan_of(manifest.input),
        recipe=None,
        tuning=Tuning(),
        input=given,
        output=manifest.output,
        class_of_output=tuple(map(classes.index, manifest.class_of_each_output)),
        pooling="highest" if is_highest else manifest.input.pooling,
        contrast=manifest.contrast and not needs_contrast,
        performance=manifest.performance,
    )
    bundle = Manifest(
        format=IMPORTED_FORMAT,
        name=name,
        task=task.name,
        trained_on=None,
        settings=settings.model_dump(mode="json"),
        evaluation={},
    )
    files = {NETWORK: onnx.content}
    with refused_if_it_fails():
        handler = ImportedClassifyingHandler(task, Bundle(bundle, files))
        _try_on_noise(handler.classifier, settings.plan)
    card = render(
        "imported-classifier-card.md",
        bundle=bundle,
        manifest=manifest,
        settings=settings,
        task=handler.task,
        target=target,
        what_it_lacks=WHAT_IT_LACKS,
        framework="ONNX",
        facts={"Input": described(given.shape)},
        hashes=hashes_of(source),
    )
    return Bundle.assemble(bundle, files | {CARD: card.encode()})


def _plan_of(section: InputSection) -> ViewPlan:
    if section.form == InputForm.COLLAGE:
        return ViewPlan(count=4, pixels=section.pixels // 2, field_mm=section.field_mm)
    return ViewPlan(
        count=section.slices,
        pixels=section.pixels,
        field_mm=section.field_mm,
        gap_mm=section.slice_mm,
    )


def _input_of(onnx: OnnxModel, section: InputSection) -> ImportedInput:
    """The number of channels is the file's own. All else is as the manifest says."""
    is_block, is_photo = section.form == InputForm.BLOCK, section.form == InputForm.PHOTOS
    sizes = [section.pixels] * 2
    if is_block:
        upright = {VIEWS_POINT[0], "S"}
        sizes = [
            section.slices if c in upright else section.pixels for c in section.orientation or ""
        ]
    lengths = {
        len(each) for each in (section.window_hu, section.mean, section.std) if len(each) > 1
    }
    own = onnx.input_shape
    if is_block and len(own) == 4:  # its slices take the place of channels
        channels, shape = 1, (1, *sizes)
    else:
        stated = own[-1 if section.channels_last else 1] if len(own) > 1 else None
        channels = 3 if is_photo else stated or max(lengths, default=1)
        shape = (1, *sizes, channels) if section.channels_last else (1, channels, *sizes)
    fits = len(own) == len(shape) and all(a in (None, b) for a, b in zip(own, shape, strict=True))
    if not fits or channels > MOST_CHANNELS:
        raise HyoidError(
            f"The ONNX model takes {described(own)}, which does not fit the manifest's [input]: "
            f'form = "{section.form}" with {described(sizes)} pixels, in a batch of 1, with '
            f"{'3' if is_photo else f'up to {MOST_CHANNELS}'} channels "
            f"{'last' if section.channels_last else 'first'}. Correct [input]."
        )
    if lengths - {channels}:
        raise HyoidError(
            f"The number of channels that the ONNX model takes is {channels}. In the manifest, "
            "give window_hu, mean and std one value each, or one for each channel."
        )
    return ImportedInput(
        form=section.form,
        shape=shape,
        channels=channels,
        channels_last=section.channels_last,
        orientation=section.orientation,
        windows=section.window_hu,
        bgr=section.bgr,
        standardise=section.standardise,
        mean=section.mean,
        std=section.std,
    )


def _require_outputs(onnx: OnnxModel, manifest: ClassifierManifest) -> None:
    shape, count = onnx.output_shapes[0], len(manifest.classes)
    width = math.prod(size or 0 for size in shape)
    if not onnx.gives_floats:
        raise HyoidError(
            "The ONNX model's first output is of whole numbers. Export it so that it gives a logit "
            "or a probability for each class."
        )
    if width != count and (width, count) != (1, 2):
        raise HyoidError(
            f"The ONNX model's first output is {described(shape)}, and the manifest has {count} "
            "classes. List one class for each output, in their order. A model that outlines "
            "structures needs a manifest with [labels], and no question."
        )
    if manifest.output == OutputForm.LOGITS and onnx.activation in ("softmax", "sigmoid"):
        raise HyoidError(_NOT_LOGITS)


_NOT_LOGITS = (
    'The manifest says output = "logits", but the model gives probabilities. Write output = '
    '"probabilities".'
)


def _try_on_noise(classifier: ImportedClassifier, plan: ViewPlan) -> None:
    noise, side = np.random.default_rng(0), (plan.pixels, plan.pixels)
    if classifier.input.form == InputForm.PHOTOS:
        trials = [noise.integers(0, top, (1, *side, 3), np.uint8) for top in (100, 256)]
    else:
        trials = [noise.integers(-hu, hu, (plan.count, *side), np.int16) for hu in (100, 1000)]
    for views in trials:
        classifier.predict(views, None)
    if classifier.output == OutputForm.LOGITS:
        outputs = np.vstack([classifier.outputs(views) for views in trials])
        if outputs.shape[1] > 1 and are_probabilities(outputs):
            raise HyoidError(_NOT_LOGITS)
