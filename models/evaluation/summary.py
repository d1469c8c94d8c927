"""Every figure of an evaluation, by patient."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from models.classifier.calibration import Verdict
from models.classifier.model import PredictionSource
from models.errors import HyoidError
from models.estimates import Estimate, mean, proportion
from models.evaluation.metrics import ClassifierScores, mean_auc, paired_gain, score
from models.evaluation.outcomes import PatientOutcome
from models.evaluation.performance import HeldOutFigures, Performance

MOST_GROUPS = 20


class Compared(ClassifierScores):
    """Scores, beside those of always giving the commonest class."""

    majority: Estimate
    """The accuracy of always giving the commonest training class, on the same patients."""
    gain_over_majority: Estimate
    beats_guessing: bool


class Sets(BaseModel):
    """How often the classes that were not ruled out included the true one."""

    promised: float
    coverage: Estimate
    indeterminate: Estimate
    accuracy_when_determinate: Estimate | None


class Group(BaseModel):
    """The scores of one subgroup of patients."""

    accuracy: Estimate
    auc: Estimate | None


class Disturbance(BaseModel):
    """What one change to the images did to the answers."""

    accuracy: Estimate | None
    """Among those still answered."""
    changed: Estimate
    abstained: Estimate


class Reader(BaseModel):
    """A human reader's scores, beside the model's."""

    reader: ClassifierScores
    model: ClassifierScores
    """On the patients that this reader read."""
    model_gain: Estimate


class Peaks(BaseModel):
    """How often a heatmap's peak was in the lesion, and how often chance would put it there."""

    in_lesion: Estimate
    by_chance: Estimate


class Summary(Compared):
    """Its own scores are of the answers that the node would give, where it would give one."""

    classes: list[str]
    positive: str | None
    abstained: Estimate
    ablation: dict[str, Compared]
    sets: Sets | None
    subgroups: dict[str, dict[str, Group]]
    robustness: dict[str, Disturbance]
    readers: dict[str, Reader]
    heatmap_peaks: Peaks | None


@dataclass(frozen=True)
class Evaluator:
    """Works out a classifier's figures from its answers."""

    classes: list[str]
    positive: str | None
    """The class that must not be missed, if the question has one."""

    @property
    def reference(self) -> int | None:
        """The class that sensitivity speaks of: of two plain ones, the second."""
        if self.positive in self.classes:
            return self.classes.index(self.positive)
        return 1 if len(self.classes) == 2 else None

    def summary(self, outcomes: Sequence[PatientOutcome]) -> Summary:
        if not (answered := [each for each in outcomes if each.source]):
            raise HyoidError(
                f"The model abstained on all {len(outcomes)} patients, as they are unlike those "
                "that it learnt from. There is nothing to score."
            )
        peaks = np.array([peak for each in answered if (peak := each.peak_in_lesion)])
        return Summary(
            **dict(self._compared(answered, [each.verdict for each in answered])),
            classes=self.classes,
            positive=None if self.reference is None else self.classes[self.reference],
            abstained=proportion([each.source is None for each in outcomes]),
            ablation=self._ablation(answered),
            sets=_sets(answered),
            subgroups=_subgroups(answered),
            robustness=_robustness(answered),
            readers=self._readers(answered),
            heatmap_peaks=Peaks(in_lesion=proportion(peaks[:, 0]), by_chance=mean(peaks[:, 1]))
            if len(peaks)
            else None,
        )

    def performance(self, outcomes: Sequence[PatientOutcome], data: str) -> Performance:
        by_source = {}
        for source in PredictionSource:
            if some := [each for each in outcomes if source in each.verdicts]:
                scores = self._compared(some, [each.verdicts[source] for each in some])
                rates = scores.by_class.get(self.positive or "")
                by_source[source] = HeldOutFigures(
                    accuracy=scores.accuracy,
                    majority=scores.majority.value,
                    beats_guessing=scores.beats_guessing,
                    positive=self.positive,
                    sensitivity=rates.sensitivity if rates else None,
                    specificity=rates.specificity if rates else None,
                )
        return Performance(data=data, by_source=by_source)

    def _scores(
        self, outcomes: Sequence[PatientOutcome], verdicts: Sequence[Verdict]
    ) -> ClassifierScores:
        truth, answers = (
            np.array([each.truth for each in outcomes]),
            np.array([each.choice for each in verdicts]),
        )
        probabilities = np.array([each.probabilities for each in verdicts])
        return score(self.classes, truth, answers, probabilities, self.reference)

    def _compared(
        self, outcomes: Sequence[PatientOutcome], verdicts: Sequence[Verdict]
    ) -> Compared:
        scores = self._scores(outcomes, verdicts)
        is_right = np.equal([each.choice for each in verdicts], [each.truth for each in outcomes])
        guess_is_right = np.array([each.guess == each.truth for each in outcomes])
        majority, gain = proportion(guess_is_right), paired_gain(is_right, guess_is_right)
        return Compared(
            **dict(scores),
            majority=majority,
            gain_over_majority=gain,
            # A bootstrap of a handful of patients is too narrow to be trusted alone.
            beats_guessing=gain.low > 0 and scores.accuracy.low > majority.value,
        )

    def _ablation(self, answered: list[PatientOutcome]) -> dict[str, Compared]:
        """On the patients whom every part of the model could answer, so that the rows compare."""
        most = max((each.verdicts.keys() for each in answered), key=len)
        same = [each for each in answered if each.verdicts.keys() == most]
        ways = {str(s): [each.verdicts[s] for each in same] for s in PredictionSource if s in most}
        for name, source in same[0].chosen.items():
            if source in most:
                ways[name] = [each.verdicts[each.chosen[name]] for each in same]
        return {name: self._compared(same, verdicts) for name, verdicts in ways.items()}

    def _readers(self, answered: list[PatientOutcome]) -> dict[str, Reader]:
        readers = {}
        for name in sorted({name for each in answered for name in each.patient.readers}):
            read = [each for each in answered if name in each.patient.readers]
            truth = np.array([each.truth for each in read])
            answers = np.array([self.classes.index(each.patient.readers[name]) for each in read])
            readers[name] = Reader(
                reader=score(self.classes, truth, answers, None, self.reference),
                model=self._scores(read, [each.verdict for each in read]),
                model_gain=paired_gain(
                    np.array([each.is_right for each in read]), answers == truth
                ),
            )
        return readers


def _sets(answered: list[PatientOutcome]) -> Sets | None:
    if not (promised := [each for each in answered if each.promised_coverage]):
        return None
    firm = [each.is_right for each in promised if len(each.verdict.possible) == 1]
    return Sets(
        promised=min(each.promised_coverage or 0 for each in promised),
        coverage=proportion([each.truth in each.verdict.possible for each in promised]),
        indeterminate=proportion([len(each.verdict.possible) > 1 for each in promised]),
        accuracy_when_determinate=proportion(firm) if firm else None,
    )


def _subgroups(answered: list[PatientOutcome]) -> dict[str, dict[str, Group]]:
    members: dict[str, dict[str, list[PatientOutcome]]] = defaultdict(lambda: defaultdict(list))
    for each in answered:
        for kind, value in each.patient.groups.items():
            members[kind][value].append(each)

    def group(some: list[PatientOutcome]) -> Group:
        probabilities = np.array([each.verdict.probabilities for each in some])
        auc = mean_auc(np.array([each.truth for each in some]), probabilities)
        return Group(accuracy=proportion([each.is_right for each in some]), auc=auc)

    def largest(groups: dict[str, list[PatientOutcome]]) -> list[str]:
        return sorted(sorted(groups, key=lambda value: -len(groups[value]))[:MOST_GROUPS])

    return {
        kind: {value: group(groups[value]) for value in largest(groups)}
        for kind, groups in sorted(members.items())
    }


def _robustness(answered: list[PatientOutcome]) -> dict[str, Disturbance]:
    robustness = {}
    for name in dict.fromkeys(name for each in answered for name in each.if_disturbed):
        tried = [(each, each.if_disturbed[name]) for each in answered if name in each.if_disturbed]
        is_right = [answer == each.truth for each, answer in tried if answer is not None]
        robustness[name] = Disturbance(
            accuracy=proportion(is_right) if is_right else None,
            changed=proportion(
                [answer not in (None, each.verdict.choice) for each, answer in tried]
            ),
            abstained=proportion([answer is None for _, answer in tried]),
        )
    return robustness
