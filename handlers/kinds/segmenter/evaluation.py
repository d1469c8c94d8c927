"""Runs a segmenter over a contoured cohort as serving would, one patient at a time."""

from collections.abc import Callable, Sequence

from handlers.clinical.sites import Site
from handlers.contract.case import Case, Indication
from handlers.contract.evidence import PredictionOutcome
from handlers.contract.identifiers import Key, is_pseudonym
from handlers.contract.outlines import Outline
from handlers.errors import NotAssessedError, OutOfScopeError
from handlers.kinds.common.contoured import ContouredCohort, ContouredPatient
from handlers.kinds.common.protocol import Evaluation, EvaluationRun, Progress, TrainingContext
from handlers.kinds.common.seen import BY_REAL_IDS, SEEN, TRAINED_ON, Seen, require_unseen
from handlers.kinds.segmenter.handler import SegmentingHandler
from handlers.kinds.segmenter.results import SegmenterResults
from handlers.kinds.segmenter.scoring import joined, measured_contours, score_structure
from models.errors import HyoidError, listed


def evaluate(
    handler: SegmentingHandler, run: EvaluationRun, context: TrainingContext
) -> Evaluation:
    seen = Seen.read(run.bundle, context.key) if SEEN in run.bundle.contents else None
    if run.unseen_only and seen is None:
        raise HyoidError(
            "Hyoid cannot know which patients an imported model was trained on. Take them out of "
            "the table yourself, and leave out --unseen-only."
        )
    labels = handler.segmenter.settings.labels
    cohort = context.with_masks(run.cohort, labels)
    left_out = {reason: list(rows) for reason, rows in cohort.left_out.items()}
    results = SegmenterResults(run.cohort, labels, left_out, is_imported=seen is None)
    if seen and (rows := _seen_rows(seen, cohort, run, context.key)):
        left_out[TRAINED_ON] = rows
    if (
        seen
        and not seen.pseudonyms
        and any(is_pseudonym(cohort.patient_id(e)) for e in cohort.rows)
    ):
        results.flaw = BY_REAL_IDS
    unseen = [row for row in cohort.rows if row not in left_out.get(TRAINED_ON, ())]
    score_rows(results, handler, cohort, unseen, context.display)
    if not results.scores:
        raise HyoidError(f"The model assessed nobody in {run.cohort}:{listed(results.unscored)}")
    return results.for_the_node(run.bundle)


def _seen_rows(
    seen: Seen, cohort: ContouredCohort, run: EvaluationRun, key: Key | None
) -> list[int]:
    ids, scans = seen.has_id(list(map(cohort.patient_id, cohort.rows)), key), set(seen.images)
    rows = [e for e in cohort.rows if cohort.patient_id(e) in ids or cohort.fingerprint(e) in scans]
    require_unseen(run, rows, len(rows), "their IDs or their scans")
    return rows


def score_rows(
    results: SegmenterResults,
    handler: SegmentingHandler,
    cohort: ContouredCohort,
    rows: Sequence[int],
    display: Progress,
) -> None:
    with display.progress("Outlining and scoring", len(rows)) as advance:
        for done, row in enumerate(rows):
            score_row(results, handler, cohort, row, lambda share, done=done: advance(done + share))
            advance(done + 1)


def score_row(
    results: SegmenterResults,
    handler: SegmentingHandler,
    cohort: ContouredCohort,
    row: int,
    on_progress: Callable[..., None] = lambda _: None,
) -> None:
    with cohort.open(row) as patient:
        _add(results, handler, row, patient, on_progress)


def _add(
    results: SegmenterResults,
    handler: SegmentingHandler,
    row: int,
    patient: ContouredPatient,
    on_progress: Callable[..., None],
) -> None:
    # Listing a patient in the table states that they have a cancer that the model is for.
    sites = [patient.site] if patient.site else handler.segmenter.settings.sites[:1]
    stated = tuple(Indication(Site(each), "the table") for each in sites)
    has_run = False

    def follow(share: float) -> None:
        nonlocal has_run
        has_run = True
        on_progress(share)

    case = Case(patient.scan, stated, age_years=patient.age, on_progress=follow)
    reply = PredictionOutcome(traits=dict(patient.traits))
    try:
        outlines = handler.assess(case).value
    except OutOfScopeError as reason:
        results.left_out.setdefault(str(reason), []).append(row)
        return
    except NotAssessedError as reason:
        refusals = results.discarded if has_run else results.not_assessed
        refusals.setdefault(str(reason), []).append(row)
        if has_run:  # the fault is in its outlines, and dropping its worst work would flatter it
            _score(results, row, patient, ())
    else:
        reply.label = outlines.label
        for each in outlines.structures:
            reply.add_volume(each.name, each.size.volume_ml)
        _score(results, row, patient, outlines.structures)
    results.replies.append(reply)


def _score(
    results: SegmenterResults, row: int, patient: ContouredPatient, outlines: Sequence[Outline]
) -> None:
    may_be_drawn = not any(each.has_burned_in_text for each in patient.scan.volume.sources)
    contours = measured_contours(patient, results.labels)
    for label in results.labels:
        if (name := label.name) in patient.masks:
            truth, own = patient.masks[name], [each for each in outlines if each.name == name]
            score = score_structure(row, label.role, truth, contours.get(name, ()), own)
            results.scores[name].append(score)
            if may_be_drawn:
                results.worst[name].consider(score, truth, joined(own))
