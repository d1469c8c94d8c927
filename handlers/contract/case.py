"""All that a handler may know about a study."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime

from handlers.clinical.chart import Chart, ChartStatus
from handlers.clinical.sites import Site
from handlers.contract.brief import EarlierImaging
from handlers.contract.contours import StudyContours
from handlers.contract.finding import Finding
from handlers.errors import NotAssessedError
from handlers.geometry.images import Endoscopy, Images, Scan

NOT_READ = Chart(ChartStatus.NONE, "the chart was not read")


@dataclass(frozen=True)
class Indication:
    """A statement that the patient has a cancer of this site, and who made it."""

    site: Site
    stated_by: str


@dataclass(frozen=True)
class Case:
    """One study of one patient."""

    images: Images
    indications: tuple[Indication, ...] = ()
    chart: Chart = NOT_READ
    """As of today. A model's input comes from `chart_at_scan` alone."""
    scanned_at: datetime | None = None
    age_years: float | None = None
    sex: str | None = None
    assessed_at: datetime = field(default_factory=lambda: datetime.now().astimezone())
    earlier_findings: tuple[Finding, ...] = ()
    """From models that ran before. An approved model is given only approved models' findings."""
    on_progress: Callable[[float], None] = lambda _: None
    """A slow model tells this what share of its work is done."""
    read_contours: Callable[[], StudyContours | None] = lambda: None
    """For a question that reads contours: those of one RTSTRUCT or SEG."""
    find_earlier_imaging: Callable[[], EarlierImaging] = EarlierImaging
    """For the brief. It asks the PACS, where there is one."""

    @property
    def chart_at_scan(self) -> Chart:
        return self.chart.as_of(self.scanned_at)

    @property
    def scan(self) -> Scan:
        if not isinstance(self.images, Scan):
            raise NotAssessedError("the images are not a CT")
        return self.images

    @property
    def endoscopy(self) -> Endoscopy:
        if not isinstance(self.images, Endoscopy):
            raise NotAssessedError("the images are not endoscopic")
        return self.images
