"""Decides whether one patient joins a segmenter's cohort, and with which planning CT."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import date
from functools import cache

from pydicom import Dataset

from handlers.contract.identifiers import pseudonym_of
from models.segmenter.settings import Role
from node.cohort import images
from node.cohort.enrolling import OUTSIDE, Fetching, pacs_failures
from node.cohort.outcomes import (
    ContouredMember,
    Enrolled,
    EnrolmentOutcome,
    Exclusion,
    LeftOutError,
    Terms,
)
from node.cohort.pacs import CONTOURS, CohortPacs, contours_among, may_hold
from node.cohort.patient_search import PatientCandidate
from node.cohort.planning_images import NotTheNeckError, contoured_ct
from node.cohort.roi_census import RoiCensus
from node.cohort.roi_patterns import RoiPatterns, role_of
from node.cohort.stored_masks import packed
from node.cohort.structure_sets import AmbiguousRoiError, ContourChoice
from node.config.contours import ContoursSection
from node.dicom.peer import OversizedStudyError
from node.imaging.contours.choice import contour_files
from node.imaging.contours.contour_file import ContourFile
from node.imaging.contours.opening import open_contours
from node.imaging.identity import date_in
from node.imaging.parsing import UnreadableError
from node.imaging.reading import DicomFile, text
from node.imaging.rejections import sift
from node.storage import audit
from node.storage.store import Store

SAME_PLAN_DAYS = 7
"""CTs that are this close are for the same first plan. A later one may be from during treatment."""
NO_CT = "the PACS has no CT of the patient"
NO_CONTOURS = "the PACS has no RTSTRUCT or SEG of the patient, other than Hyoid's own"
DAMAGED = "the RTSTRUCT or SEG is damaged"
NOT_ON_A_CT = "the contours were not drawn on a CT that the PACS has"


@dataclass(frozen=True)
class PlanningContext:
    """What all the patients of one build share. With a `census`, it is a dry run."""

    store: Store
    terms: Terms
    roi_names: ContoursSection
    pacs: CohortPacs
    fetching: Fetching
    census: RoiCensus | None


@dataclass(frozen=True)
class _Ct:
    """A CT that contours lie on. If they name no series, it may be any of their own study's."""

    study_uid: str
    series_uids: frozenset[str]
    studied_on: date | None
    scanned_on: date
    """A replan's CT may be filed in the first plan's study. The latest date if none is given."""


def enrol_contoured(
    context: PlanningContext, candidate: PatientCandidate, members: Collection[str]
) -> Enrolled:
    try:
        with pacs_failures(context.pacs):
            return _Enrolment(context, candidate.text).choose_ct(members)
    except LeftOutError as reason:
        return Enrolled(EnrolmentOutcome(step=reason.step, reason=str(reason)))


class _Enrolment:
    def __init__(self, context: PlanningContext, patient_id: str) -> None:
        self._context, self._terms, self._patient_id = context, context.terms, patient_id
        self._pseudonym = pseudonym_of(patient_id, context.store.key)
        self._series_in = cache(context.pacs.listed_series)
        self._studies: dict[str, Dataset] = {}
        self._begun: set[str] = set()
        self._faults: list[LeftOutError] = []

    def choose_ct(self, members: Collection[str]) -> Enrolled:
        """Takes the first plan for the head or neck, and only then applies --from and --to.

        Cohorts of two periods therefore never share a patient.
        """
        if self._pseudonym in members:
            raise LeftOutError(Exclusion.IDENTITY, "the patient is in the cohort under another ID")
        self._find_studies()
        waiting = sorted(self._choices(), key=lambda each: each[0].scanned_on)
        while waiting:
            if not any(self._is_within(ct.studied_on) for ct, _ in waiting):
                raise LeftOutError(Exclusion.PACS, OUTSIDE)
            first = waiting[0][0].scanned_on
            plan = [e for e in waiting if (e[0].scanned_on - first).days <= SAME_PLAN_DAYS]
            waiting, faults = waiting[len(plan) :], []
            for ct, choice in sorted(plan, key=lambda each: _rank(*each)):
                try:
                    enrolled = self._fetch(ct, choice)
                except LeftOutError as fault:
                    faults.append(fault)
                    continue
                if not self._is_within(ct.studied_on):
                    raise LeftOutError(Exclusion.PACS, OUTSIDE)
                return enrolled
            if of_the_neck := [each for each in faults if not isinstance(each, NotTheNeckError)]:
                raise of_the_neck[0]
            self._faults += faults
        raise max(self._faults, key=lambda fault: fault.step)  # of what passed the most checks

    def _find_studies(self) -> None:
        self._audit("archive searched")
        found = self._context.pacs.studies_of(self._patient_id, ("CT", *CONTOURS))
        self._studies = {text(each, "StudyInstanceUID"): each for each in found}
        if not (cts := [each for each in found if may_hold(each, ["CT"])]):
            raise LeftOutError(Exclusion.PACS, NO_CT)
        if not any(self._is_within(date_in(each, "StudyDate")) for each in cts):
            raise LeftOutError(Exclusion.PACS, OUTSIDE)

    def _is_within(self, day: date | None) -> bool:
        terms = self._terms
        return terms.covers(day) if day else not (terms.first_day or terms.last_day)

    def _choices(self) -> Iterator[tuple[_Ct, ContourChoice]]:
        files, on_ct = list(self._contour_files()), defaultdict(list)
        if self._context.census:
            self._context.census.add(files)
        if not (files or self._faults):
            raise LeftOutError(Exclusion.PACS, NO_CONTOURS)
        for file in files:
            if ct := self._ct_of(file):
                on_ct[ct].append(file)
            else:
                self._faults.append(LeftOutError(Exclusion.PACS, NOT_ON_A_CT))
        patterns = RoiPatterns(self._terms.roi)
        for ct, own in on_ct.items():
            try:
                yield ct, ContourChoice.among(own, patterns, self._terms.approved_only)
            except AmbiguousRoiError:
                raise
            except LeftOutError as fault:
                self._faults.append(fault)

    def _contour_files(self) -> Iterator[ContourFile]:
        for study_uid, study in self._studies.items():
            listed = self._series_in(study_uid) if may_hold(study, CONTOURS) else {}
            if not (series := contours_among(listed)):
                continue
            for file in contour_files(sift(self._retrieve(study_uid, series)).usable):
                try:
                    yield open_contours(file)
                except UnreadableError:
                    self._faults.append(LeftOutError(Exclusion.LABEL, DAMAGED))

    def _ct_of(self, file: ContourFile) -> _Ct | None:
        """A planning system may file its contours in another study than their CT."""
        own = text(file.header, "StudyInstanceUID")
        others = [uid for uid, each in self._studies.items() if may_hold(each, ["CT"])]
        for study_uid in (own, *others) if file.series_uids else ():
            if named := file.series_uids & self._series_in(study_uid).keys():
                return self._ct_among(study_uid, named)
        return self._ct_among(own, self._series_in(own))

    def _ct_among(self, study_uid: str, series_uids: Collection[str]) -> _Ct | None:
        listed = self._series_in(study_uid)
        cts = {uid for uid in series_uids if text(listed[uid], "Modality") in ("CT", "")}
        studied_on = date_in(self._studies[study_uid], "StudyDate")
        days = (date_in(listed[uid], "SeriesDate") or studied_on or date.max for uid in cts)
        return _Ct(study_uid, frozenset(cts), studied_on, min(days)) if cts else None

    def _fetch(self, ct: _Ct, choice: ContourChoice) -> Enrolled:
        context, terms = self._context, self._terms
        listed = self._series_in(ct.study_uid)
        if not (series := context.pacs.volumes_among(ct.study_uid, listed, ct.series_uids)):
            raise NotTheNeckError(images.NO_SERIES)
        member = ContouredMember(
            pseudonym=self._pseudonym, contoured=list(choice.drawn), is_approved=choice.is_approved
        )
        member.absent = [e for e in terms.absent_if_missing if self._is_absent(e, choice)]
        if context.census:
            return Enrolled(EnrolmentOutcome(member=member))
        files = images.usable_files(self._retrieve(ct.study_uid, series), self._patient_id)
        locator, key = context.fetching.locator, context.store.key
        kept = contoured_ct(files, choice.drawn, locator, self._pseudonym, key, context.roi_names)
        member.contoured, member.age = list(kept.masks), kept.age
        member.fingerprint = kept.fingerprint
        return Enrolled(EnrolmentOutcome(member=member), kept.images, packed(kept.masks))

    def _is_absent(self, structure: str, choice: ContourChoice) -> bool:
        """A file of organs alone says nothing about lesions, nor one of lesions about organs."""
        is_organ = role_of(structure) == Role.ANATOMY
        has_its_kind = any((role_of(each) == Role.ANATOMY) == is_organ for each in choice.drawn)
        return has_its_kind and choice.lacks(structure, self._context.roi_names)

    def _retrieve(self, study_uid: str, series: dict[str, int | None]) -> list[DicomFile]:
        fetching = self._context.fetching
        if study_uid not in self._begun:
            self._begun.add(study_uid)
            fetching.before_study()
        self._audit("study retrieved", study=study_uid, series=[*series])
        try:
            return self._context.pacs.fetch(fetching.retrieve, study_uid, series)
        except OversizedStudyError:
            raise LeftOutError(Exclusion.IMAGES, images.TOO_LARGE) from None

    def _audit(self, event: str, **details: object) -> None:
        details |= {"by": audit.account(), "patient": self._pseudonym}
        audit.record_alone(self._context.store, event, archive=self._context.pacs.name, **details)


def _rank(ct: _Ct, choice: ContourChoice) -> tuple[object, ...]:
    """Puts the best CT of a plan first. The order of the PACS's answers never decides."""
    return not choice.is_approved, -len(choice.drawn), ct.scanned_on, sorted(ct.series_uids)
