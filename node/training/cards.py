"""Model cards: what a model is for, what it learnt from, and how well it did."""

import re

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from handlers.contract.task import Target
from handlers.kinds.classifier.trained import Trained
from models.bundle import CARD, Bundle, Manifest
from models.locator.anatomy import STRUCTURES
from models.locator.crops import ContouredScan
from models.locator.locator import LocatorSettings
from models.locator.scoring import StructureScore, score_table
from node.training.evaluation import Evaluation
from node.training.patients import describe_left_out
from node.training.split_plan import SplitPlan

ANSWERS_FROM = {
    "image": "images",
    "record": "record",
    "fused": "images and record",
    "record_knn": "record, nearest neighbours (KNN)",
    "record_logistic": "record, logistic regression",
    "fused_mean": "both, weighted mean",
    "fused_vote": "both, weighted vote",
}

TEMPLATES = Environment(
    loader=PackageLoader("node.training"),
    autoescape=select_autoescape(),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
TEMPLATES.globals |= {"answers_from": ANSWERS_FROM, "describe_left_out": describe_left_out}
TEMPLATES.filters["plain"] = lambda text: re.sub(
    r"([\\|<>*`\[\]])", r"\\\1", " ".join(text.split())
)


def locator_card(
    manifest: Manifest,
    settings: LocatorSettings,
    scans: list[ContouredScan],
    scores: dict[str, dict[str, StructureScore]],
    credit: str,
) -> str:
    return TEMPLATES.get_template("locator-card.md").render(
        manifest=manifest,
        settings=settings,
        scans=len(scans),
        contours={name: sum(name in scan.masks for scan in scans) for name in STRUCTURES},
        tables={split: score_table(each) for split, each in scores.items()},
        credit=credit,
    )


def classifier_card(
    manifest: Manifest,
    trained: Trained,
    target: Target,
    design: SplitPlan,
    evaluation: Evaluation,
    credit: str,
) -> str:
    about = TEMPLATES.get_template("classifier-card.md").render(
        manifest=manifest,
        settings=trained.settings,
        records=trained.classifier.records,
        task=evaluation.task,
        target=target,
        design=design,
        credit=credit,
    )
    return f"{about}\n{results_section(evaluation)}"


def card_with(bundle: Bundle, evaluation: Evaluation) -> str:
    """The bundle's own card is under its hash, so a later evaluation goes on a copy."""
    return f"{bundle.contents[CARD].decode()}\n{results_section(evaluation)}"


def results_section(evaluation: Evaluation) -> str:
    template = TEMPLATES.get_template("results.md")
    return template.render(evaluation=evaluation, summary=evaluation.summary)
