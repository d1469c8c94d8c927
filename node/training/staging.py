"""Trains a staging model and packs it as a bundle."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path

from handlers.contract.finding import NotAssessedError
from handlers.contract.sites import THROAT, Site
from handlers.staging.fitting import Example, classes_in, fit_staging
from handlers.staging.handler import KNOWN_PATIENTS, StagingSettings
from handlers.staging.preparation import SlicePlan, cut_slices
from handlers.staging.targets import Target
from models.bundle import CARD, WEIGHTS, Bundle, Manifest, name_from
from models.errors import HyoidError
from models.locator.locator import Locator
from models.slices.fitting import SliceRecipe, new_network
from models.slices.network import SMALL
from models.weights import weights_of
from node.pipeline.loading import BUNDLE_CONTEXT
from node.progress import each_with_progress, progress
from node.storage.keys import SiteKey
from node.training.cards import staging_card
from node.training.scans import located_scan
from node.training.staging_cohort import Patient, read_staging_cohort
from node.training.table import Row, parse_rows

PRETRAINED_PLAN = SlicePlan(count=16, pixels=224)


@dataclass(frozen=True)
class StagingRun:
    name: str
    target: Target
    plan: SlicePlan
    recipe: SliceRecipe
    key: SiteKey | None
    ajcc_edition: int | None = None
    credit: str = ""
    demo: bool = False


def train_staging(
    table: Path,
    out: Path,
    target_name: str | None,
    recipe: SliceRecipe,
    locator: Locator,
    key: SiteKey | None,
    credit: str,
) -> Bundle:
    cohort = read_staging_cohort(table, target_name)
    classes_in([patient.label for patient in cohort.patients])
    if key is None and any(patient.record.notes for patient in cohort.patients):
        raise HyoidError(
            "A model trained on notes holds those notes, so it is encrypted with the node's key. "
            "Give --config, or remove the notes column."
        )
    new_network(recipe, 2)  # weights that cannot be had are an error now, not in an hour
    run = StagingRun(
        name=name_from(out),
        target=cohort.target,
        plan=SlicePlan() if recipe.backbone == SMALL else PRETRAINED_PLAN,
        recipe=recipe.model_copy(update={"mirror": cohort.target.part is not None}),
        key=key,
        ajcc_edition=cohort.ajcc_edition,
        credit=credit,
    )
    examples, left_out = _prepare(cohort.patients, locator, run.plan)
    try:
        bundle = fit_bundle(run, examples, left_out)
    except HyoidError as error:
        raise HyoidError(
            "\n  ".join([str(error), *(f"left out {each}" for each in left_out)])
        ) from error
    bundle.write(out)
    return bundle


def fit_bundle(run: StagingRun, examples: list[Example], left_out: list[str]) -> Bundle:
    network = new_network(run.recipe, len(classes_in([example.label for example in examples])))
    with progress("Training the staging model", run.recipe.epochs) as advance:
        data = "phantoms" if run.demo else "patients"
        fitted = fit_staging(network, examples, run.recipe, data, advance)
    sites = {Site(example.record.site) for example in examples if example.record.site}
    settings = StagingSettings(
        target=run.target.name,
        classes=fitted.classes,
        sites=sorted(sites or THROAT),
        ajcc_edition=run.ajcc_edition,
        plan=run.plan,
        recipe=run.recipe,
        image_weight=fitted.image_weight,
    )
    manifest = Manifest(
        name=run.name,
        task="staging",
        trained_on=date.today(),
        demo=run.demo,
        settings=settings.model_dump(mode="json"),
        evaluation=fitted.evaluation.model_dump(mode="json"),
    )
    card = staging_card(manifest, settings, fitted, left_out, run.credit)
    files = {WEIGHTS: weights_of(network), CARD: card.encode()}
    if fitted.record_model:
        assert run.key is not None
        known = fitted.record_model.known.model_dump_json().encode()
        files[KNOWN_PATIENTS] = run.key.seal(known, BUNDLE_CONTEXT)
    return Bundle.assemble(manifest, files)


def _prepare(
    patients: list[Patient], locator: Locator, plan: SlicePlan
) -> tuple[list[Example], list[str]]:
    """A scan that serving would not assess is left out; one that cannot be read is an error."""
    by_row = {patient.row.number: patient for patient in patients}
    examples, left_out = [], []

    def prepare(row: Row) -> None:
        patient = by_row[row.number]
        with located_scan(patient.path, locator) as located:
            try:
                slices = cut_slices(located.volume, located.anatomy, plan)
            except NotAssessedError as reason:
                left_out.append(f"row {row.number}: {reason}")
            else:
                examples.append(
                    Example(patient.patient_id, patient.label, slices.hu, patient.record)
                )

    parse_rows(
        each_with_progress("Locating and cutting slices", [p.row for p in patients]), prepare
    )
    return examples, left_out
