"""The studies in a folder or a zip file."""

import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from models.errors import HyoidError
from node.dicom import reading
from node.dicom.identity import Identity
from node.dicom.reading import DicomFile
from node.limits import MAX_FILE_BYTES


class NoStudyError(HyoidError):
    pass


@contextmanager
def open_studies(path: Path) -> Iterator[dict[str, list[DicomFile]]]:
    """Passes over what is not DICOM. A zip is read in place, never unpacked to disk."""
    with ExitStack() as stack:
        if path.is_dir():
            sized = [
                (p.stat().st_size, p.read_bytes) for p in sorted(path.rglob("*")) if p.is_file()
            ]
        elif zipfile.is_zipfile(path):
            archive = stack.enter_context(zipfile.ZipFile(path))
            members = [member for member in archive.infolist() if not member.is_dir()]
            sized = [(member.file_size, partial(_unzip, archive, member)) for member in members]
        elif path.is_file():
            sized = [(path.stat().st_size, path.read_bytes)]
        else:
            raise HyoidError(f"{path} does not exist.")

        studies = defaultdict(list)
        seen = set()
        for size, read in sized:
            if size > MAX_FILE_BYTES:
                raise HyoidError(f"{path} holds a file of over 2 GiB, which is the limit.")
            file = DicomFile(read)
            try:
                study_uid = reading.uid(file.header, "StudyInstanceUID")
                instance = study_uid, reading.uid(file.header, "SOPInstanceUID")
            except reading.UnreadableError:
                continue
            # A second copy under another patient is kept, so that the disagreement is seen.
            copy = instance, Identity.of(file.header)
            if copy not in seen and not reading.is_own_result(file.header):
                seen.add(copy)
                studies[study_uid].append(file)
        if not studies:
            raise NoStudyError(
                f"{path} holds no DICOM study. Give a DICOM folder or zip, NIfTI, JPEG or PNG."
            )
        yield studies


def _unzip(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    try:
        return archive.read(member)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
        raise HyoidError(
            f"{archive.filename} is damaged, or needs a password: unpack it and give the folder."
        ) from error
