"""What a cohort's table shows before any image is read, so that a hopeless run can be stopped."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from handlers.kinds.classifier.options import ClassifierOptions
from handlers.kinds.classifier.split_plan import SplitPlan, split_plan_for
from handlers.kinds.classifier.verdict import USE_FOLDS, USEFUL_AUC, named
from models import splits
from models.classifier.patient import TrainingPatient
from models.errors import HyoidError
from models.evaluation.baseline import baseline_answers, facts_of
from models.evaluation.chance import TOO_FEW_FROM, expected_auc_by_luck
from models.evaluation.metrics import mean_auc

FOLDS = 5


def first_look(
    patients: Sequence[TrainingPatient], classes: Sequence[str], options: ClassifierOptions
) -> Iterator[str]:
    """Sentences for the user. Nothing in training depends on them."""
    ((commonest, count),) = Counter(sorted(each.label for each in patients)).most_common(1)
    yield (
        f"The cohort lists {len(patients)} patients. Always answering {commonest} would be right "
        f"for {count / len(patients):.0%} of them."
    )
    yield _baseline(patients, classes, options.seed)
    try:
        plan = split_plan_for(patients, options.split, options.folds, options.seed)
    except HyoidError:  # the split that counts is made later, of the patients who can be used
        return
    yield _size_of_test(patients, classes, plan)


def _baseline(patients: Sequence[TrainingPatient], classes: Sequence[str], seed: int) -> str:
    if not (facts := facts_of(patients)):
        return "The table has no age, sex or site that tells its patients apart."
    strata, nobody = {each.id: each.label for each in patients}, frozenset[str]()
    folds = [
        splits.Split(frozenset(strata.keys() - test), nobody, nobody, frozenset(test))
        for test in splits.folds_by_patient(strata, FOLDS, seed)
    ]
    answers = baseline_answers(patients, classes, folds)
    ids = sorted(strata)
    truth = np.array([classes.index(strata[each]) for each in ids])
    auc = mean_auc(truth, np.array([answers[each] for each in ids]))
    assert auc is not None
    return f"From {named(facts)} alone, the cross-validated AUC is {auc.describe()}."


def _size_of_test(
    patients: Sequence[TrainingPatient], classes: Sequence[str], plan: SplitPlan
) -> str:
    truth = np.array([classes.index(each.label) for each in plan.test_patients(patients)])
    luck = expected_auc_by_luck(truth, plan.is_cross_validated)
    more = "Add patients." if plan.is_cross_validated else USE_FOLDS
    if luck > TOO_FEW_FROM:
        return (
            f"The test will have about {len(truth)} patients, with too few in a class to show "
            f"whether any model is better than chance. {more}"
        )
    size = f"The test will have about {len(truth)} patients, so luck alone can give an AUC of"
    if luck > USEFUL_AUC:
        return f"{size} {luck:.2f}. Only a very good model will stand out. {more}"
    return f"{size} {luck:.2f}."
