"""Answers a study with a segmenter's measured outlines."""

from dataclasses import dataclass, replace
from typing import Self

from handlers.clinical.sites import Site
from handlers.contract.case import Case
from handlers.contract.criteria import ADULT, CONTRAST, SHOWS_IODINE, UNTREATED, require_criteria
from handlers.contract.finding import Finding, Question, counted
from handlers.contract.outlines import Outlines, RefusedOutlinesError
from handlers.contract.task import Target
from handlers.errors import NotAssessedError
from handlers.geometry.images import Scan
from handlers.kinds.common.imported import makers_performance
from handlers.kinds.segmenter import TASK
from handlers.kinds.segmenter.outlining import measured_outlines
from handlers.kinds.segmenter.segmenting import Segmenting
from models.bundle import UNET_FORMAT, Bundle
from models.segmenter.segmenter import Segmenter
from models.segmenter.settings import Role

CHECK_THEM = "Check each outline on the images before you use its measurements."
ONLY_CANCERS = (
    "The model learnt only from patients with cancer. It outlines a tumour that is already "
    "known, and does not detect or exclude one."
)


@dataclass(frozen=True)
class SegmentingHandler:
    """A `Handler` for one segmenter."""

    segmenter: Segmenter
    target: Target
    performance: str = makers_performance("")
    remarks: tuple[str, ...] = (CHECK_THEM,)

    @classmethod
    def load(cls, bundle: Bundle) -> Self:
        segmenter = Segmenter.load(bundle)
        # Two segmenters answer different questions, so one does not overrule the other.
        question = Question(TASK.question.code, segmenter.settings.title)
        tested = bundle.manifest.evaluation.get("headline")
        performance = tested or makers_performance(segmenter.settings.performance)
        is_of_cancers = bundle.manifest.format == UNET_FORMAT and segmenter.settings.sites
        remarks = (ONLY_CANCERS, CHECK_THEM) if is_of_cancers else (CHECK_THEM,)
        return cls(segmenter, Target(bundle.manifest.name, question), performance, remarks)

    def assess(self, case: Case) -> Finding[Outlines]:
        settings, scan = self.segmenter.settings, case.scan
        criteria = [ADULT]
        if any(label.role != Role.ANATOMY for label in settings.labels):
            criteria.append(UNTREATED)
        if settings.contrast:
            criteria += [CONTRAST, SHOWS_IODINE]
        site, assumed = require_criteria(case, list(map(Site, settings.sites)), criteria)
        require_whole_neck(scan)
        segmented = Segmenting(self.segmenter, scan).run(case.on_progress)
        drawn = list(segmented.drawn())
        found = {each.name for each in drawn}
        absent = {each.name: each.role for each in settings.labels if each.name not in found}
        try:
            outlines = measured_outlines(drawn, absent, scan, site, case.chart, segmented.computed)
        except NotAssessedError as why:
            unmeasured = Outlines(scan.volume, (), label_map=segmented.label_map)
            raise RefusedOutlinesError(str(why), unmeasured) from why
        covered = "the located neck" if settings.region == "neck" else "the whole scan"
        return Finding(
            question=self.target.question,
            site=site,
            value=replace(outlines, label_map=segmented.label_map),
            inputs=f"Outlined in {covered} ({counted(len(scan.volume.origins), 'slice')}).",
            assumptions=tuple(assumed),
            performance=self.performance,
            remarks=self.remarks,
        )


def require_whole_neck(scan: Scan) -> None:
    """A network paints structures on any scan, and across any gap, so these are refused first."""
    if not (whole := scan.anatomy.whole.values()):
        raise NotAssessedError(f"no anatomy: {scan.anatomy.describe_missing()}")
    for each in whole:
        if scan.volume.lacks_slices_between(each.low, each.high):
            raise NotAssessedError("slices are missing through the neck")
