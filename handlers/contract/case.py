"""All that a handler may know about a study."""

from dataclasses import dataclass, field
from datetime import datetime

from handlers.clinical.chart import Chart, ChartStatus
from handlers.clinical.sites import Site
from handlers.errors import NotAssessedError
from handlers.geometry.images import Endoscopy, Images, Scan

NOT_READ = Chart(ChartStatus.NONE, "the record was not read")


@dataclass(frozen=True)
class Indication:
    site: Site
    stated_by: str


@dataclass(frozen=True)
class Case:
    images: Images
    indications: tuple[Indication, ...] = ()
    chart: Chart = NOT_READ
    """As of today. A model's input comes from `record_at_scan` alone."""
    scanned_at: datetime | None = None
    age_years: float | None = None
    sex: str | None = None
    assessed_at: datetime = field(default_factory=lambda: datetime.now().astimezone())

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
