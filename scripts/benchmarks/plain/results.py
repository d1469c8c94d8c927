"""The answers as an SR and secondary captures, with highdicom."""

from collections.abc import Iterator, Sequence

import highdicom as hd
import numpy as np
from matplotlib import colormaps
from PIL import Image, ImageDraw
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from scripts.benchmarks.plain.recipe import Answer

SIZE = 800
"""The side of a picture in pixels, as in Hyoid's results."""
MAKER = "The plain recipe"
PROBABILITY = Code("122157", "DCM", "Probability")


def in_words(answers: Sequence[Answer]) -> str:
    return "\n".join(
        f"{answer.task}, {label}: {probability:.0%}"
        for answer in answers
        for label, probability in answer.probabilities.items()
    )


def captures(
    source: Dataset, answers: Sequence[Answer], counts: Sequence[int]
) -> Iterator[Dataset]:
    """A summary, and `counts` heatmaps for the answers."""
    series = [[Image.new("RGB", (SIZE, SIZE))]]
    series += [[_overlay(a, k) for k in range(n)] for a, n in zip(answers, counts, strict=True)]
    for series_number, pages in enumerate(series, 901):
        series_uid = hd.UID()
        for number, page in enumerate(pages, 1):
            ImageDraw.Draw(page).text((10, 10), in_words(answers))
            yield hd.sc.SCImage.from_ref_dataset(
                source,
                np.asarray(page),
                "RGB",
                8,
                "PATIENT",
                series_uid,
                series_number,
                hd.UID(),
                number,
                MAKER,
                patient_orientation=("L", "P"),
            )


def _overlay(answer: Answer, k: int) -> Image.Image:
    blended = (
        0.6 * answer.slices[k, ..., None] + 0.4 * colormaps["jet"](answer.heatmaps[k])[..., :3]
    )
    return Image.fromarray((255 * blended).astype(np.uint8)).resize((SIZE, SIZE))


def report(sources: Sequence[Dataset], answers: Sequence[Answer]) -> Dataset:
    groups = [
        hd.sr.MeasurementsAndQualitativeEvaluations(
            hd.sr.TrackingIdentifier(hd.UID(), f"{answer.task}, {label}"),
            measurements=[hd.sr.Measurement(PROBABILITY, round(value, 4), codes.UCUM.NoUnits)],
        )
        for answer in answers
        for label, value in answer.probabilities.items()
    ]
    device = hd.sr.DeviceObserverIdentifyingAttributes(hd.UID())
    observer = hd.sr.ObserverContext(codes.DCM.Device, device)
    content = hd.sr.MeasurementReport(
        hd.sr.ObservationContext(observer_device_context=observer),
        codes.LN.CTUnspecifiedBodyRegion,
        groups,
    )
    return hd.sr.Comprehensive3DSR(sources, content[0], hd.UID(), 900, hd.UID(), 1, MAKER)
