"""`hyoid train segmentation`, from a contoured cohort to a bundle and its held-out test."""

import logging
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import date

from torch import nn

from handlers.contract.finding import counted
from handlers.contract.identifiers import Key
from handlers.kinds.common.cards import describe_left_out, render
from handlers.kinds.common.contoured import PreparedCohort, StatedPurpose
from handlers.kinds.common.protocol import Evaluation, LeftOut, TrainingContext, TrainingRun
from handlers.kinds.common.seen import SEEN, Seen
from handlers.kinds.segmenter import SegmenterOptions
from handlers.kinds.segmenter.budget import minutes_to_learn
from handlers.kinds.segmenter.evaluation import score_row, score_rows
from handlers.kinds.segmenter.handler import SegmentingHandler
from handlers.kinds.segmenter.purpose import SegmenterPurpose
from handlers.kinds.segmenter.results import SegmenterResults
from handlers.kinds.segmenter.training_set import (
    TrainingScans,
    held_out_rows,
    rows_with,
    usable_rows,
)
from models.bundle import CARD, UNET_FORMAT, WEIGHTS, Bundle, Manifest
from models.errors import HyoidError, listed
from models.segmenter.settings import Label, SegmenterSettings
from models.segmenter.unet.fitting import TrainingRecipe, fit_network
from models.segmenter.unet.network import OutlineNetwork
from models.segmenter.unet.plan import UNetPlan
from models.segmenter.unet.planning import plan_for
from models.weights import weights_of

log = logging.getLogger(__name__)

FEWEST_PATIENTS = 3
AS_ANATOMY = (
    "These are taken to be normal anatomy, so the model will run on any neck: {}. If one is a "
    "tumour or a node, stop now, and say so in a --manifest."
)
NOT_TESTED = "It was not tested, as it assessed none of its test patients."


def train(
    run: TrainingRun, options: SegmenterOptions, context: TrainingContext
) -> tuple[Bundle, Evaluation | None]:
    stated = context.purpose_of(run.cohort, options.manifest)
    prepared = context.prepared_masks(run.cohort, stated.labels)
    cohort = prepared.cohort
    purpose = SegmenterPurpose.of(stated, set(map(cohort.site, cohort.rows)))
    rows, left_out = usable_rows(prepared, purpose.sites, stated.contrast)
    _require_enough(run, prepared, rows, purpose.roles, left_out)
    if purpose.note:
        log.warning("%s", purpose.note)
    elif not purpose.sites and stated.sites is None:
        context.display.say(AS_ANATOMY.format(", ".join(purpose.roles)))
    for line in describe_left_out(left_out):
        context.display.say(f"Left out, as {line}")

    tested = held_out_rows(prepared, rows, purpose.roles, options.seed)
    scans = TrainingScans(prepared, [row for row in rows if row not in tested])
    structures = [each.name for each in stated.labels if scans.number_with(each.name)]
    plan = plan_for(scans.summaries, structures, scans.mirrored(structures))
    model = _Model(run, _settings(run, stated, purpose, plan))
    seen = _seen(scans, context.key)

    recipe = TrainingRecipe(**options.model_dump(include={"steps", "minutes", "seed"}))
    checkpoint = scans.checkpoint(run.checkpoints / "segmenter.safetensors", plan, recipe)
    if options.minutes:
        seconds = len(tested) * model.seconds_a_test(prepared, tested, plan)
        minutes = minutes_to_learn(options.minutes, run.began_at, seconds, len(purpose.roles))
        recipe = recipe.model_copy(update={"minutes": minutes})
    description = f"Learning from {counted(len(scans), 'patient')}"
    with context.display.progress(description, 100, may_resume=True) as advance:
        network, steps = fit_network(
            scans, scans.summaries, plan, recipe, checkpoint, lambda share: advance(100 * share)
        )

    results = model.new_results()
    score_rows(results, model.handler(network), cohort, tested, context.display)
    manifest = model.manifest(results)
    card = render(
        "segmenter-card.md",
        manifest=manifest,
        settings=model.settings,
        plan=plan,
        scans=scans,
        tested=len(tested),
        steps=steps,
        seed=options.seed,
        credit=options.credit or stated.credit,
        licence=stated.licence,
        not_reported=[name for name in structures if name not in purpose.roles],
        note=purpose.note,
        left_out=describe_left_out(left_out),
        results=results,
        not_tested=NOT_TESTED,
    )
    files = {WEIGHTS: weights_of(network), SEEN: seen.model_dump_json().encode()}
    bundle = Bundle.assemble(manifest, {**files, CARD: card.encode()})
    if not results.scores:
        log.warning("%s%s", NOT_TESTED, listed(results.unscored))
        return bundle, None
    return bundle, replace(results.for_the_node(bundle), notes=results.verdicts())


def _require_enough(
    run: TrainingRun,
    prepared: PreparedCohort,
    rows: Sequence[int],
    reported: Collection[str],
    left_out: LeftOut,
) -> None:
    reasons = listed([f"left out, as {each}" for each in describe_left_out(left_out)])
    if len(rows) < FEWEST_PATIENTS:
        raise HyoidError(
            f"{run.cohort} has {counted(len(rows), 'usable patient')}. Training needs at least "
            f"{FEWEST_PATIENTS}, and a useful model needs 50 or more.{reasons}"
        )
    if lacking := [name for name in reported if not rows_with(name, prepared, rows)]:
        raise HyoidError(
            f"No usable patient has a contour of {', '.join(lacking)}, so that cannot be learnt. "
            "Fill in or remove its mask column, or list only the other structures under [labels] "
            f"in a --manifest.{reasons}"
        )


def _seen(scans: TrainingScans, key: Key | None) -> Seen:
    """With the other scans and IDs of these patients, from rows that were left out as repeats."""
    cohort = scans.prepared.cohort
    every = {(cohort.patient_id(row), cohort.fingerprint(row)) for row in scans.prepared.facts}
    ids, marks = set(map(cohort.patient_id, scans.rows)), set(map(cohort.fingerprint, scans.rows))
    linked = [(patient, mark) for patient, mark in every if patient in ids or mark in marks]
    seen = Seen.of_ids(list({patient for patient, _ in linked}), key)
    seen.images = sorted({mark for _, mark in linked})
    return seen


def _settings(
    run: TrainingRun, stated: StatedPurpose, purpose: SegmenterPurpose, plan: UNetPlan
) -> SegmenterSettings:
    roles = purpose.roles
    return SegmenterSettings(
        title=stated.title or f"Outlines by {run.name}",
        sites=purpose.sites,
        region=stated.region,
        labels=tuple(Label(name=n, role=r, numbers=plan.numbers_of(n)) for n, r in roles.items()),
        contrast=stated.contrast,
        orientation="LPS",
        pipeline="unet",
        plan=plan.model_dump(mode="json"),
    )


@dataclass(frozen=True)
class _Model:
    """The model that is being made, as serving would load it."""

    run: TrainingRun
    settings: SegmenterSettings

    def new_results(self) -> SegmenterResults:
        return SegmenterResults(self.run.cohort, self.settings.labels, is_held_out=True)

    def manifest(self, results: SegmenterResults | None = None) -> Manifest:
        evaluation: dict[str, object] = {"headline": NOT_TESTED}
        if results and results.scores:
            evaluation = {"headline": results.for_a_report(), "structures": results.figures()}
        return Manifest(
            format=UNET_FORMAT,
            name=self.run.name,
            task=self.run.task.name,
            trained_on=date.today(),
            settings=self.settings.model_dump(mode="json"),
            evaluation=evaluation,
        )

    def handler(self, network: nn.Module) -> SegmentingHandler:
        return SegmentingHandler.load(Bundle(self.manifest(), {WEIGHTS: weights_of(network)}))

    def seconds_a_test(
        self, prepared: PreparedCohort, tested: Sequence[int], plan: UNetPlan
    ) -> float:
        """Times one patient's test with an untrained network, and throws the result away."""
        handler = self.handler(OutlineNetwork(plan.channels, plan.features, len(plan.structures)))
        results, seconds = self.new_results(), 0.0
        for row in tested:
            began_at = time.monotonic()
            score_row(results, handler, prepared.cohort, row)
            seconds = time.monotonic() - began_at
            if results.scores:  # a refusal is quicker than a test
                break
        return seconds
