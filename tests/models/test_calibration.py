import numpy as np
import pytest
from scipy import special

from models.classifier.calibration import Aims, Calibration, as_logits
from models.classifier.fusion import Fusion, FusionRule
from models.classifier.out_of_distribution import OutOfDistributionCheck
from models.classifier.records import KnownPatients, Learner, RecordModels, RecordRow


def overconfident(rng, n, classes=4, by=3):
    """Logits that are `by` times too large, and classes drawn from the true probabilities."""
    logits = rng.normal(0, 1.5, (n, classes))
    truth = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    return list(by * logits[:, None]), truth


def test_temperature_scaling_undoes_overconfidence():
    fitted = Calibration.fit(*overconfident(np.random.default_rng(0), 1500), Aims())
    assert fitted.temperature == pytest.approx(3, rel=0.1)


def test_a_few_right_answers_do_not_make_a_model_certain():
    logits = [np.array([[1.0, 0.0]]), np.array([[0.0, 1.0]])]
    assert Calibration.fit(logits, np.arange(2), Aims()).probabilities(logits[0]).max() < 0.85


@pytest.mark.parametrize(
    ("patients", "asked", "promised"), [(39, 0.9, 0.9), (19, 0.8, 0.8), (4, 0.9, 0.8)]
)
def test_conformal_sets_cover_as_promised(patients, asked, promised):
    rng, covered, sizes = np.random.default_rng(0), [], []
    for _ in range(400):
        calibration = Calibration(temperature=3).with_sets(*overconfident(rng, patients), asked)
        for logits, truth in zip(*overconfident(rng, 20), strict=True):
            possible = calibration.verdict(logits).possible
            covered.append(truth in possible)
            sizes.append(len(possible))
    assert calibration.coverage == pytest.approx(promised)
    assert promised - 0.015 < np.mean(covered) < asked + 0.05
    assert 1 < np.mean(sizes) < 2.7


def test_a_case_less_sure_than_any_in_calibration_is_indeterminate():
    calibration = Calibration(least_possible=0.95, coverage=0.9)
    assert calibration.verdict(as_logits(np.array([0.02, 0.5, 0.48]))).possible == (1, 2)
    assert calibration.verdict(as_logits(np.array([0.02, 0.93, 0.05]))).possible == (1,)


def test_a_toss_up_is_indeterminate_however_two_calibration_patients_fell():
    barely_right = [as_logits(np.array([0.505, 0.495]))] * 2
    calibration = Calibration().with_sets(barely_right, np.zeros(2, int), 0.9)
    assert calibration.verdict(as_logits(np.array([0.55, 0.45]))).possible == (0, 1)


def test_the_threshold_gives_the_stated_sensitivity():
    rng = np.random.default_rng(0)
    fitted = Calibration.fit(*overconfident(rng, 1000, 2), Aims(positive=1, sensitivity=0.95))
    logits, truth = overconfident(rng, 2000, 2)
    called = np.array([fitted.verdict(each).choice for each in logits])
    assert fitted.threshold < 0.3
    assert called[truth == 1].mean() == pytest.approx(0.95, abs=0.025)


def test_over_frames_the_highest_probability_of_the_positive_class_counts():
    frames = np.array([[0.05, 0.9, 0.05], [0.7, 0.2, 0.1], [0.02, 0.95, 0.03]])
    verdict = Calibration(positive=0).verdict(np.log(frames))
    assert (verdict.choice, verdict.probabilities[0]) == (0, pytest.approx(0.7))
    assert verdict.probabilities.sum() == pytest.approx(1)
    frames[1] = 0.4, 0.3, 0.3
    assert Calibration(positive=0).verdict(np.log(frames)).choice == 0


def test_a_model_that_knows_nothing_gives_the_cohorts_shares():
    calibration = Calibration(offsets=np.log([0.9, 0.1]).tolist())
    assert calibration.probabilities(np.zeros((1, 2))) == pytest.approx([0.9, 0.1])


@pytest.mark.parametrize("patients", [8, 300])
def test_familiarity_passes_new_patients_and_stops_strange_ones(patients):
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(5, 200))

    def features(n):
        return special.expit(rng.normal(size=(n, 5)) @ mixing / 2) + rng.normal(0, 0.03, (n, 200))

    fitted = OutOfDistributionCheck.fit(
        list(features(patients)[:, None]), list(features(4)[:, None])
    )
    stored = OutOfDistributionCheck.from_bytes(fitted.to_bytes())
    assert stored.knows(features(300)).mean() > 0.95
    assert not stored.knows(rng.normal(0.5, 1.5, (50, 200))).any()


def test_the_weight_goes_to_the_model_that_is_right():
    right, wrong, truth = np.array([[0.9, 0.1]] * 8), np.array([[0.2, 0.8]] * 8), np.zeros(8, int)
    for rule in FusionRule:
        assert Fusion.fit(rule, right, wrong, truth).image_weight == pytest.approx(0.9)
        assert Fusion.fit(rule, wrong, right, truth).image_weight == pytest.approx(0.1)
    unsure, sure = np.full((4, 2), (0.7, 0.3)), np.full((4, 2), (0.9, 0.1))
    assert Fusion.fit(
        FusionRule.MEAN, unsure, sure, np.zeros(4, int)
    ).image_weight == pytest.approx(0.4)


def test_a_mean_can_choose_what_neither_voter_did_and_a_vote_cannot():
    image, chart = np.array([0.55, 0.45, 0.0]), np.array([0.0, 0.4, 0.6])
    mean, vote = (Fusion(rule=rule, image_weight=0.6).fuse(image, chart) for rule in FusionRule)
    assert mean == pytest.approx([0.33, 0.43, 0.24])
    assert (vote.argmax(), vote.sum()) == (0, pytest.approx(1))


def test_record_models_follow_the_words_and_rule_nothing_out():
    rows = [
        RecordRow(notes="mild hoarseness", age=50, sex="male"),
        RecordRow(notes="stridor and weight loss", sex="female"),
    ]
    models = RecordModels(KnownPatients(rows=rows, classes=[0, 2], class_count=3))
    new = RecordRow(notes="New STRIDOR.", age=50, sex="male", site="larynx")
    assert models.predict([new], Learner.KNN)[0] == pytest.approx([0.2, 0.2, 0.6])
    (logistic,) = models.predict([new], Learner.LOGISTIC)
    assert logistic.argmax() == 2 and logistic.min() > 0.1
    assert not models.by_learner(RecordRow(notes="Heiserkeit seit Wochen"))
