"""Asks archives about a study, where they answer: how large it is, and whose it is now."""

import hashlib
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TypeVar

from pydicom import Dataset

from models.errors import HyoidError
from node.config import Config
from node.dicom import queries
from node.dicom.peer import NotAllowedError, Peer, SendError, UnreachableError
from node.dicom.reading import DicomFile, text
from node.dicom.sender import DimsePeer
from node.dicom.settings import Destination
from node.dicom.web import WebPeer
from node.storage.schema import Archive
from node.storage.store import Store

log = logging.getLogger(__name__)

Answer = TypeVar("Answer")


def peer_for(config: Config, destination: Destination) -> Peer:
    return (WebPeer if destination.url else DimsePeer)(config, destination)


class Archives:
    def __init__(self, config: Config, store: Store) -> None:
        self._config, self._store = config, store

    def of_senders(self, senders: Iterable[str]) -> list[Destination]:
        return list({a.name: a for s in senders if (a := self._config.archive_of(s))}.values())

    def short_series(
        self, study_uid: str, senders: Iterable[str], files: Sequence[DicomFile]
    ) -> dict[str, tuple[int, int]]:
        """The CT series of which a sender's archive has more: how many came, and of how many."""
        came = Counter(
            text(each.header, "SeriesInstanceUID")
            for each in files
            if text(each.header, "Modality") == "CT"
        )
        short: dict[str, tuple[int, int]] = {}
        for archive in self.of_senders(senders):
            sizes = self.ask_if_it_is_up(archive, queries.series_sizes, study_uid) or {}
            if sizes.keys() & came.keys():
                self._remember(archive, keeps_what_it_sends=True)
            short |= {uid: (n, has) for uid, n in came.items() if (has := sizes.get(uid) or 0) > n}
        return short

    def objection(
        self, archive: Destination, filing: Dataset, is_senders: bool, listed: list[Dataset]
    ) -> str | None:
        """Why results must not be filed so, given the patients that it lists for the study."""
        if field := queries.difference(filing, listed):
            return f"{archive.name} has this study under a patient of another {field}"
        if is_senders and not listed and self.keeps_studies(archive):
            return f"{archive.name} does not have this study's images: it may have been moved"
        return None

    def keeps_studies(self, archive: Destination) -> bool:
        """Only then does it mean something that it lists none. Some list nothing to strangers."""
        known = self._known(archive)
        return known is not None and known.keeps_what_it_sends

    def ask(
        self, archive: Destination, question: Callable[[Peer, str], Answer], study_uid: str
    ) -> Answer | None:
        """None from one that takes no such questions. One that takes them and fails is at fault."""
        if not archive.query:
            return None
        ask = partial(question, peer_for(self._config, archive), study_uid)
        is_known = self._known(archive) is not None
        try:
            try:
                answer = ask()
            except NotAllowedError:
                if not is_known:
                    return None
                answer = ask()  # one that was only shutting down cannot be reached now
        except NotAllowedError as error:
            log.warning(
                "study %s: %s no longer answers queries: %s", study_uid, archive.name, error
            )
            return None
        except SendError as error:
            if isinstance(error, UnreachableError):
                raise
            if is_known:
                raise SendError(
                    f"{error}, as it used to: mend that, or set query = false"
                ) from error
            return None
        self._remember(archive)
        return answer

    def ask_if_it_is_up(
        self, archive: Destination, question: Callable[[Peer, str], Answer], study_uid: str
    ) -> Answer | None:
        """For work that one dead archive must not hold up."""
        try:
            return self.ask(archive, question, study_uid)
        except HyoidError as error:
            log.warning("study %s: %s could not be asked: %s", study_uid, archive.name, error)
            return None

    def _known(self, archive: Destination) -> Archive | None:
        with self._store.ledger.reading() as session:
            return session.get(Archive, _address(archive))

    def _remember(self, archive: Destination, keeps_what_it_sends: bool = False) -> None:
        known = self._known(archive)
        if known is None or keeps_what_it_sends > known.keeps_what_it_sends:
            with self._store.ledger.writing() as session:
                row = session.merge(Archive(address=_address(archive)))
                row.keeps_what_it_sends = row.keeps_what_it_sends or keeps_what_it_sends


def _address(archive: Destination) -> str:
    where = archive.url or f"{archive.ae_title}@{archive.host}:{archive.port}"
    return hashlib.sha256(str(where).encode()).hexdigest()
