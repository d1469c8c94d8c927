import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics
from statsmodels.stats.proportion import proportion_confint

from models.estimates import proportion
from models.evaluation.metrics import paired_gain, score


def sample(classes, n=150):
    rng = np.random.default_rng(classes)
    truth = rng.choice(classes, n, p=special.softmax(np.arange(classes) / 2))
    logits = (rng.normal(size=(n, classes)) + np.eye(classes)[truth]).round()  # with ties
    probabilities = special.softmax(logits, axis=1)
    return truth, probabilities.argmax(1), probabilities


@pytest.mark.parametrize("classes", [2, 4])
def test_scores_equal_scikit_learns_and_statsmodels(classes):
    truth, answers, probabilities = sample(classes)
    ours = score("abcd"[:classes], truth, answers, probabilities, positive=1)
    average, scores = ("binary", probabilities[:, 1]) if classes == 2 else ("macro", probabilities)
    theirs = {
        "accuracy": metrics.accuracy_score(truth, answers),
        "precision": metrics.precision_score(truth, answers, average=average),
        "recall": metrics.recall_score(truth, answers, average=average),
        "f1": metrics.f1_score(truth, answers, average=average),
        "auc": metrics.roc_auc_score(truth, scores, multi_class="ovr"),
        "brier": metrics.brier_score_loss(truth, scores),
        "log_loss": metrics.log_loss(truth, probabilities),
    }
    for name, value in theirs.items():
        estimate = getattr(ours, name)
        assert estimate.value == pytest.approx(value), name
        assert estimate.low < value < estimate.high
    assert ours.confusion == metrics.confusion_matrix(truth, answers).tolist()

    matrices = metrics.multilabel_confusion_matrix(truth, answers)
    for rates, ((tn, fp), (fn, tp)) in zip(ours.by_class.values(), matrices, strict=True):
        counts = {
            "sensitivity": (tp, fn),
            "specificity": (tn, fp),
            "ppv": (tp, fp),
            "npv": (tn, fn),
        }
        for name, (hits, misses) in counts.items():
            estimate = getattr(rates, name)
            assert estimate.value == pytest.approx(hits / (hits + misses))
            wilson = proportion_confint(hits, hits + misses, method="wilson")
            assert (estimate.low, estimate.high) == pytest.approx(wilson)


def test_the_bootstrap_interval_of_auc_agrees_with_scipys():
    truth, answers, probabilities = sample(2)
    ours = score("ab", truth, answers, probabilities, positive=1).auc
    theirs = stats.bootstrap(
        (truth, probabilities[:, 1]),
        metrics.roc_auc_score,
        paired=True,
        n_resamples=800,
        method="percentile",
        random_state=0,
    )
    assert (ours.low, ours.high) == pytest.approx(tuple(theirs.confidence_interval), abs=0.015)


def test_the_cartilage_papers_matrix_gives_its_figures():
    counts = 192, 8, 5, 171
    truth, answers = np.repeat([0, 0, 1, 1], counts), np.repeat([0, 1, 0, 1], counts)
    scores = score(["no invasion", "invasion"], truth, answers, None, positive=1)
    assert f"{scores.accuracy.value:.2%}" == "96.54%"
    assert f"{scores.sensitivity.value:.1%}" == "97.2%"
    assert f"{scores.specificity.value:.1%}" == "96.0%"


def test_a_class_that_is_never_called_counts_against_the_mean():
    truth, answers = np.array([0, 0, 1, 1, 2, 2]), np.array([0, 0, 1, 1, 1, 1])
    scores = score("abc", truth, answers, None, None)
    theirs = metrics.precision_score(truth, answers, average="macro", zero_division=0)
    assert scores.precision.value == pytest.approx(theirs)
    assert (scores.by_class["c"].ppv, scores.auc) == (None, None)


def test_a_perfect_score_on_a_few_patients_claims_no_interval():
    truth = np.array([0, 0, 1, 1])
    assert "too few" in score("ab", truth, truth, np.eye(2)[truth], 1).auc.describe()


def test_a_paired_interval_sees_a_gain_that_two_plain_ones_hide():
    theirs = np.arange(200) < 100
    ours = np.arange(200) < 112
    assert proportion(ours).low < proportion(theirs).value
    assert paired_gain(ours, theirs).low > 0
