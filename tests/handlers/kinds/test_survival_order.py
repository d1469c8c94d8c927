"""A worse T or N never gives a better estimate."""

import random
from itertools import pairwise, product

import numpy as np
import pytest

from handlers.clinical.sites import Site
from handlers.kinds.survival.eligibility import NO_STAGE_LEFT, why_unlike
from handlers.kinds.survival.facts import SurvivalFacts
from handlers.kinds.survival.trained import TrainedSurvival
from models.shipped import shipped_bundle

# Each is in order, from the least advanced.
T_CHAINS = (["Tis", "T1a", "T1", "T1b", "T2", "T3", "T4a", "T4", "T4b"], ["T0", "T1"])
N_CHAINS = (["N0", "N1", "N2a", "N2b", "N2c", "N3a", "N3", "N3b"], ["N1b", "N2a", "N2", "N2c"])
T, N = (sorted({each for chain in chains for each in chain}) for chains in (T_CHAINS, N_CHAINS))
RESULTS = {
    "hpv": ["positive", "negative"],
    "ecog": ["0", "2"],
    "smoking": ["never", "current"],
    "extranodal_extension": ["positive", "negative"],
    "depth_mm": [3.0, 8.0, 14.0],
    "positive_nodes": [0.0, 1.0, 9.0],
    "margin": ["negative", "positive"],
}


def trained_as(name, edition):
    trained = TrainedSurvival.read(shipped_bundle(name))
    return trained.settings.model_copy(update={"ajcc_edition": edition}), trained.model


@pytest.mark.parametrize("name", ["survival-pretreatment", "survival-oral"])
@pytest.mark.parametrize("models_edition", [7, 8, 9, None])
def test_over_every_t_and_n_of_every_site_and_edition(name, models_edition):
    (settings, model), chance = trained_as(name, models_edition), random.Random(0)
    for site, edition, _ in product(settings.sites, (6, 7, 8, 9, None), range(2)):
        results = {k: chance.choice(v) for k, v in RESULTS.items() if chance.random() < 0.5}
        age, sex = chance.randint(25, 88), chance.choice(["male", "female"])
        pairs = list(product([*T, None], [*N, None]))
        rows = [
            settings.row(SurvivalFacts(age, sex, site, *e, None, None, edition, results))
            for e in pairs
        ]
        curve = dict(zip(pairs, model.survival(rows), strict=True))
        steps = [
            *(((a, n), (b, n)) for c in T_CHAINS for a, b in pairwise(c) for n in [*N, None]),
            *(((t, a), (t, b)) for c in N_CHAINS for a, b in pairwise(c) for t in [*T, None]),
        ]
        for lesser, worse in steps:
            assert (curve[worse] <= curve[lesser] + 1e-9).all(), (site, edition, results, worse)
        assert curve["T4", "N3"][-1] < curve["T1", "N0"][-1] - 0.02
        assert all((np.diff(each) <= 0).all() for each in curve.values())


def test_there_is_no_estimate_when_no_stage_is_left():
    settings, _ = trained_as("survival-pretreatment", 8)
    facts = SurvivalFacts(60, "male", Site.NASOPHARYNX, "T2", "N2", edition=7)
    assert str(why_unlike(facts, settings)) == NO_STAGE_LEFT
    assert not why_unlike(SurvivalFacts(60, "male", Site.LARYNX, "T2", "N2", edition=7), settings)
