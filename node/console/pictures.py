"""Finds a study's summary pages, outlines and heatmaps, for the study's page."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from PIL import Image
from pydicom.uid import SecondaryCaptureImageStorage
from sqlalchemy import select
from sqlalchemy.orm import Session

from models.errors import HyoidError
from node.imaging import reading
from node.imaging.parsing import parse
from node.report.drawing import as_png
from node.report.wording import MEASURED_PREFIXES, SERIES_PREFIXES
from node.storage import previews
from node.storage.database.schema import (
    Outcome,
    Preview,
    ResultInstance,
    ResultSet,
    SetState,
    Study,
)
from node.storage.keys import SiteKey
from node.storage.queues import outbox


@dataclass
class Gallery:
    """The pictures that one destination was sent, or those drawn only for the console."""

    title: str
    badge: str
    kind: str
    """The badge's CSS class."""
    caution: str = ""
    """Why the pictures may mislead. If set, they are shown only on request."""
    series: dict[str, list[str]] = field(default_factory=dict)
    """The names of the pictures under each heading."""


def galleries_of(session: Session, key: SiteKey, study: Study) -> Iterator[Gallery]:
    """The page opens the first, so those of clinical destinations come before any for research."""
    for result_set in sorted(_latest_sets(session, study), key=lambda e: e.approved_models is None):
        gallery = _gallery_for(result_set, study)
        try:
            if result_set.state != SetState.WITHDRAWN:
                gallery.series = _series_of(session, key, result_set)
        except HyoidError:
            gallery.caution = "The node's copy is damaged. Run `hyoid verify`."
        yield gallery
    if unsent := previews.of_study(session, study.uid):
        gallery = Gallery("Only in the console", "Not sent", "")
        for each in unsent:
            gallery.series.setdefault(each.series, []).append(each.name)
        yield gallery


def png_named(session: Session, key: SiteKey, study: Study, name: str) -> bytes | None:
    """Returns the picture as PNG, or None if it is in none of the study's galleries."""
    if (preview := session.get(Preview, name)) and preview.study_uid == study.uid:
        return previews.png_of(preview, key)
    shown = {each.id for each in _latest_sets(session, study) if each.state != SetState.WITHDRAWN}
    instance = session.get(ResultInstance, name)
    if instance is None or instance.result_set_id not in shown:
        return None
    capture = parse(outbox.content_of(instance, key))
    if capture.SOPClassUID != SecondaryCaptureImageStorage:
        return None
    return as_png(Image.fromarray(capture.pixel_array))


def _latest_sets(session: Session, study: Study) -> list[ResultSet]:
    """Each destination's latest results, unless they were filed under another patient."""
    sets = select(ResultSet).filter_by(study_uid=study.uid, cancer_digest=None, is_expired=False)
    in_order = session.scalars(sets.where(outbox.IS_RESULT).order_by(ResultSet.id))
    latest = {each.destination: each for each in in_order if not each.is_message}
    return [each for each in latest.values() if each.patient_digest == study.patient_digest]


def _gallery_for(result_set: ResultSet, study: Study) -> Gallery:
    kind = "Research destination" if result_set.approved_models is None else "Destination"
    title = f"{kind}: {result_set.destination}"
    if result_set.state == SetState.WITHDRAWN:
        return Gallery(title, "Withdrawn", "bad", "Withdrawn pictures are not shown.")
    if result_set.is_outdated:
        caution = "These pictures are from an earlier analysis, and may no longer be right."
        return Gallery(title, "Outdated", "warning", caution)
    if result_set.state == SetState.CANCELLED:
        return Gallery(title, "Stopped", "warning", "The sending of these pictures was stopped.")
    if study.outcome != Outcome.REPORTED:
        caution = f"The study is now {study.outcome}, so these pictures may no longer be right."
        return Gallery(title, "In doubt", "warning", caution)
    if result_set.state == SetState.PENDING:
        return Gallery(title, "Sending", "busy")
    return Gallery(title, "Delivered", "good")


def _series_of(session: Session, key: SiteKey, result_set: ResultSet) -> dict[str, list[str]]:
    series: dict[str, list[str]] = {}
    for instance in outbox.instances_of(session, result_set.id):
        header = parse(outbox.content_of(instance, key), stop_before_pixels=True)
        if header.SOPClassUID == SecondaryCaptureImageStorage:
            heading = reading.text(header, "SeriesDescription")
            for prefix in (*SERIES_PREFIXES.values(), *MEASURED_PREFIXES.values()):
                heading = heading.removeprefix(f"{prefix} ")
            series.setdefault(heading, []).append(instance.sop_instance_uid)
    return series
