"""The AUC that luck alone can give in a test of a certain size."""

import numpy as np
from scipy import stats

from models.estimates import RESAMPLES
from models.grid import Array

CHANCE_AUC = 0.5
TOO_FEW_FROM = 0.85
"""Where luck reaches this AUC, a test says nothing. That is about five patients in each class."""
FOLD_INFLATION = 2**0.5
"""Folds are not independent, as each one's test patients train the others. That can double the
variance of the AUC."""


def auc_by_luck(truth: Array, probabilities: Array, is_cross_validated: bool) -> float:
    """The mean AUC that these answers exceed in only 1 of 40 shuffles of the labels."""
    present = np.unique(truth)
    if len(present) < 2:
        return 1.0
    shuffled = np.random.default_rng(0).permuted(np.tile(np.sort(truth), (RESAMPLES, 1)), axis=1)
    aucs = []
    for k in present:
        members = np.count_nonzero(truth == k)
        wins = (shuffled == k) @ stats.rankdata(probabilities[:, k]) - members * (members + 1) / 2
        aucs.append(wins / (members * (len(truth) - members)))
    margin = np.percentile(np.mean(aucs, axis=0), 97.5, method="higher") - CHANCE_AUC
    return float(min(1, CHANCE_AUC + margin * (FOLD_INFLATION if is_cross_validated else 1)))


def expected_auc_by_luck(truth: Array, is_cross_validated: bool) -> float:
    """The same for answers at random, so that it depends only on the size of each class."""
    answers = np.random.default_rng(0).dirichlet(np.ones(truth.max() + 1), len(truth))
    return auc_by_luck(np.sort(truth), answers, is_cross_validated)
