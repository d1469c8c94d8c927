"""Builds a segmenter's cohort from planning CTs and their contours. It needs no EHR."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path

from models.errors import HyoidError
from models.segmenter.settings import SEGMENTATION
from node.base.rate_limit import RateLimit
from node.cohort.building import BuildOptions, CohortBuild, fetching_from
from node.cohort.outcomes import Terms
from node.cohort.pacs import CohortPacs, chosen_pacs, paced_pacs
from node.cohort.patient_search import USE_A_LIST, PatientCandidate, identity_of
from node.cohort.planning_cts import PlanningContext, enrol_contoured
from node.cohort.request import ChosenPatients, require_a_period
from node.cohort.roi_census import RoiCensus
from node.cohort.roi_patterns import EXAMPLE, RoiPatterns, parse_patterns
from node.cohort.table import column_name
from node.config.settings import Config
from node.dicom.peer import SendError
from node.fhir.client import FhirServer
from node.fhir.source import UnavailableError
from node.storage.keys import SiteKey
from node.storage.store import Store


@dataclass(frozen=True)
class ContourRequest:
    """The options that decide who is in a segmenter's cohort, as the user gave them."""

    patients: ChosenPatients
    first_day: date | None
    last_day: date | None
    rois: Sequence[str]
    absent_if_missing: Sequence[str]
    approved_only: bool

    def terms(self, pacs: str, key: SiteKey) -> Terms:
        require_a_period(self.first_day, self.last_day)
        patterns, digests = parse_patterns(self.rois), self.patients.digests(key)
        absent = {column_name(each) for each in self.absent_if_missing}
        if unknown := absent - set(map(column_name, patterns)):
            raise HyoidError(f"--absent-if-missing {min(unknown)}: no --roi has this name.")
        return Terms(
            task=SEGMENTATION,
            target="",
            archive=pacs,
            first_day=self.first_day,
            last_day=self.last_day,
            search=digests["search"],
            patients=digests["patients"],
            bulk=digests["bulk"],
            roi=patterns,
            absent_if_missing=sorted(each for each in patterns if column_name(each) in absent),
            approved_only=self.approved_only,
        )


def build_contoured(
    config: Config, store: Store, request: ContourRequest, options: BuildOptions, out: Path | None
) -> str:
    """Builds or resumes the cohort in `out`, and returns its flow table. None is a dry run."""
    destination = chosen_pacs(config, options.pacs, options.retrieve)
    terms = request.terms(destination.name, store.key)
    if out and not terms.roi:
        raise HyoidError(
            f"Say which ROIs to take, as in {EXAMPLE}. With --dry-run, Hyoid lists their names."
        )
    build = CohortBuild(store, terms, options, out)
    if told := build.finished_before():
        return told
    census = None if out else RoiCensus(RoiPatterns(terms.roi))
    pacs = paced_pacs(config, destination, options.requests_a_second)
    with fetching_from(config, store, destination, options) as fetching:
        context = PlanningContext(store, terms, config.contours, pacs, fetching, census)
        find = partial(patient_ids, request.patients, config, pacs, options.requests_a_second)
        flow = build.run(
            lambda: [PatientCandidate(each) for each in find()], partial(enrol_contoured, context)
        )
    if census is None:
        return flow
    return f"{census.describe()}\n\n{flow}" if terms.roi else census.describe()


def patient_ids(chosen: ChosenPatients, config: Config, pacs: CohortPacs, rate: int) -> list[str]:
    """Those that are listed, or that the EHR finds, or else all who have contours."""
    if chosen.patient_ids:
        return chosen.patient_ids
    if chosen.query or chosen.bulk:
        return _searched(chosen, config, rate)
    try:
        found = pacs.patients_with_contours()
    except SendError as error:
        raise HyoidError(
            f"The PACS {pacs.name} could not be searched for contours: {error}. If it does not "
            f"search by modality and date: {USE_A_LIST}"
        ) from None
    if not found:
        raise HyoidError(
            f"The PACS {pacs.name} lists no study with an RTSTRUCT or a SEG. If radiotherapy has "
            "an archive of its own, build from that one, with --config and --archive. "
            f"Or: {USE_A_LIST}"
        )
    return found


def _searched(chosen: ChosenPatients, config: Config, rate: int) -> list[str]:
    if (fhir := config.fhir) is None:
        option = "--bulk" if chosen.bulk else "--search"
        raise HyoidError(f"{option} needs [fhir] in the settings. Or: {USE_A_LIST}")
    with closing(FhirServer(fhir, RateLimit(rate, 1))) as server:
        try:
            found = [identity_of(e, server, fhir) for e in chosen.candidates(server, fhir)]
        except UnavailableError as error:
            raise HyoidError(f"A patient could not be read from the EHR: {error}.") from None
    # Another issuer's ID may be somebody else's in the PACS.
    if not (ids := {each.patient_id for each in found if each and not each.issuer}):
        raise HyoidError(
            f"The search found no patients. Change --search or --bulk. Or: {USE_A_LIST}"
        )
    return sorted(ids)
