"""Model cards: what a model is for, what it learnt from, and how well it did."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from handlers.staging.fitting import Fitted
from handlers.staging.handler import StagingSettings
from models.bundle import Manifest
from models.locator.anatomy import STRUCTURES
from models.locator.crops import ContouredScan
from models.locator.locator import LocatorSettings
from models.locator.scoring import StructureScore, score_table

_TEMPLATES = Environment(
    loader=PackageLoader("node.training"),
    undefined=StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)


def locator_card(
    manifest: Manifest,
    settings: LocatorSettings,
    scans: list[ContouredScan],
    scores: dict[str, dict[str, StructureScore]],
    credit: str,
) -> str:
    return _TEMPLATES.get_template("locator-card.md").render(
        manifest=manifest,
        settings=settings,
        scans=len(scans),
        contours={name: sum(name in scan.masks for scan in scans) for name in STRUCTURES},
        tables={split: score_table(each) for split, each in scores.items()},
        credit=credit,
    )


def staging_card(
    manifest: Manifest, settings: StagingSettings, fitted: Fitted, left_out: list[str], credit: str
) -> str:
    return _TEMPLATES.get_template("staging-card.md").render(
        manifest=manifest,
        settings=settings,
        fitted=fitted,
        evaluation=fitted.evaluation,
        left_out=left_out,
        credit=credit,
    )
