"""Pictures that were drawn only for the console, because no destination gets their findings."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from node.storage.database.schema import Preview
from node.storage.keys import SiteKey


@dataclass(frozen=True)
class PreviewPicture:
    """A picture, and the name of the series that it would be in."""

    series: str
    png: bytes


def replace(
    session: Session, key: SiteKey, study_uid: str, pictures: Sequence[PreviewPicture]
) -> None:
    """Saves the pictures under new names, so that an open page never mixes old and new."""
    drop(session, study_uid)
    for position, picture in enumerate(pictures):
        name = uuid.uuid4().hex
        row = Preview(name=name, study_uid=study_uid, position=position, series=picture.series)
        row.sealed_png = key.encrypt(picture.png, context_of(name))
        session.add(row)


def of_study(session: Session, study_uid: str) -> Sequence[Preview]:
    in_order = select(Preview).filter_by(study_uid=study_uid).order_by(Preview.position)
    return session.scalars(in_order).all()


def png_of(preview: Preview, key: SiteKey) -> bytes:
    return key.decrypt(preview.sealed_png, context_of(preview.name))


def drop(session: Session, study_uid: str) -> None:
    session.execute(delete(Preview).filter_by(study_uid=study_uid))


def context_of(name: str) -> str:
    return f"preview {name}"
