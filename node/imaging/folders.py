"""Finds the studies in a folder or a zip file."""

import io
import logging
import threading
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from handlers.contract.finding import counted
from models.errors import HyoidError
from node.base import limits
from node.base.limits import (
    MAX_FILE_BYTES,
    MAX_STUDY_INSTANCES,
    MAX_ZIP_BYTES,
    MAX_ZIP_MEMBERS,
    MAX_ZIP_RATIO,
    SMALL_ZIP_BYTES,
)
from node.imaging import reading
from node.imaging.identity import Identity
from node.imaging.parsing import LimitError, UnreadableError
from node.imaging.reading import DicomFile

log = logging.getLogger(__name__)

SizeAndFile = tuple[int, DicomFile]
Named = Path | str
"""The name of the input in error messages."""
_UNZIPPING = threading.Lock()  # in Python 3.12.3, threads that share a zip file lose their place


class NoStudyError(HyoidError):
    """The input holds no DICOM study, so the caller may try it as NIfTI or photographs."""


@contextmanager
def open_studies(path: Path) -> Iterator[dict[str, list[DicomFile]]]:
    """The DICOM files of each study, by its UID. A zip is read in place, and never unpacked."""
    with ExitStack() as stack:
        if path.is_dir():
            found = [_on_disk(each) for each in sorted(path.rglob("*")) if each.is_file()]
        elif zipfile.is_zipfile(path):
            with _explained(path):
                zipped = stack.enter_context(zipfile.ZipFile(path))
            found = _members(zipped, path, path.stat().st_size, MAX_ZIP_BYTES)
        elif path.is_file():
            found = [_on_disk(path)]
        else:
            raise HyoidError(f"{path} does not exist.")
        yield _studies(found, path)


def studies_in(content: bytes, name: str, most_expanded: int) -> dict[str, list[DicomFile]]:
    """Like `open_studies`, for a zip or a single DICOM file that is in memory."""
    if content[:2] != b"PK" or content[128:132] == b"DICM":
        return _studies([(len(content), DicomFile(lambda: content))], name)
    with _explained(name):
        zipped = zipfile.ZipFile(io.BytesIO(content))
    return _studies(_members(zipped, name, len(content), most_expanded), name)


def _studies(found: list[SizeAndFile], path: Named) -> dict[str, list[DicomFile]]:
    if any(size > MAX_FILE_BYTES for size, _ in found):
        raise HyoidError(f"{path} holds a file of over 2 GiB, which is the limit.")
    studies: dict[str, list[DicomFile]] = defaultdict(list)
    seen, refusals, without_uid = set(), [], Counter[str]()
    for _, file in found:
        try:
            header = file.header
        except LimitError as fault:
            refusals.append(str(fault))
            continue
        except UnreadableError as fault:
            if file.read()[128:132] == b"DICM":  # a folder may hold other kinds of file too
                log.warning("a damaged file was left out: %s", fault)
            continue
        try:
            study_uid = reading.uid(header, "StudyInstanceUID")
            instance = study_uid, reading.uid(header, "SOPInstanceUID")
            reading.uid(header, "SeriesInstanceUID")
        except UnreadableError as fault:
            if "Rows" in header:  # a DICOMDIR has no such UIDs, and needs none
                without_uid[str(fault)] += 1
            continue
        # A second copy under another patient is kept, so that the disagreement is seen.
        copy = instance, Identity.of(header)
        if copy not in seen and not reading.is_own_result(header):
            seen.add(copy)
            studies[study_uid].append(file)
            if len(studies[study_uid]) > MAX_STUDY_INSTANCES:
                raise HyoidError(
                    f"{path} holds a study of over {MAX_STUDY_INSTANCES:,} instances, the limit."
                )
    if refusals and not studies:
        raise HyoidError(f"{path} holds a file that was refused: {refusals[0]}.")
    causes = [f"{counted(n, 'DICOM image')} whose {fault}" for fault, n in without_uid.items()]
    if causes and not studies:
        raise HyoidError(
            f"{path} holds {', and '.join(causes)}. Export the study again, and have any "
            "anonymiser replace UIDs instead of emptying them."
        )
    if not studies:
        raise NoStudyError(
            f"{path} holds no DICOM study. Give a DICOM folder or zip, NIfTI, JPEG or PNG."
        )
    for reason in dict.fromkeys(refusals):
        log.warning("a file was left out: %s", reason)
    for cause in causes:
        log.warning("left out %s", cause)
    return studies


def _on_disk(path: Path) -> SizeAndFile:
    def read_part(start: int, count: int) -> bytes:
        with path.open("rb") as file:
            file.seek(start)
            return file.read(count)

    size = path.stat().st_size
    return size, DicomFile(path.read_bytes, read_part if size > limits.WHOLE_FILE_BYTES else None)


def _members(zipped: zipfile.ZipFile, path: Named, size: int, most: int) -> list[SizeAndFile]:
    if len(zipped.infolist()) > MAX_ZIP_MEMBERS:
        raise HyoidError(f"{path} has over {MAX_ZIP_MEMBERS:,} members, the limit.")
    members = [each for each in zipped.infolist() if not each.filename.endswith("/")]
    total = sum(member.file_size for member in members)
    if total > most:
        raise HyoidError(f"{path} expands to over {most >> 30} GiB, the limit.")
    if total > max(SMALL_ZIP_BYTES, MAX_ZIP_RATIO * size):
        raise HyoidError(f"{path} expands to over {MAX_ZIP_RATIO} times its size, the limit.")
    # zipfile cannot bound what bzip2 and LZMA expand to.
    if {each.compress_type for each in members} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise HyoidError(f"{path} is not compressed with Deflate: {_remedy(path)}.")
    return [(each.file_size, DicomFile(partial(_unzip, zipped, each, path))) for each in members]


def _unzip(zipped: zipfile.ZipFile, member: zipfile.ZipInfo, path: Named) -> bytes:
    with _UNZIPPING, _explained(path), zipped.open(member) as file:
        return file.read(member.file_size)  # with no size, it inflates first and checks after


@contextmanager
def _explained(path: Named) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, ValueError, OSError) as error:
        raise HyoidError(f"{path} is damaged, or needs a password: {_remedy(path)}.") from error


def _remedy(path: Named) -> str:
    return "unpack it and " + ("give the folder" if isinstance(path, Path) else "zip it again")
