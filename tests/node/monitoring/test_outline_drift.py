"""The alerts of a model that gives outlines."""

import numpy as np
import pytest

from handlers.contract.evidence import PredictionOutcome
from node.monitoring.figures import LiveFigures
from node.monitoring.watch import Alert, Watch
from node.registry.model_info import ModelInfo, ModelState


def studies(count, seed, times=1.0, scanner="A"):
    volumes = np.random.default_rng(seed).lognormal(3, 0.3, (count, 2))
    return [
        PredictionOutcome(
            label="outlined",
            traits={"scanner": scanner},
            volumes_ml={"mandible": mandible} | ({"parotid": parotid * times} if times else {}),
        )
        for mandible, parotid in volumes
    ]


def alerts(live, evaluated):
    model = ModelInfo("glands", "segmentation", "0" * 64, ModelState.SHADOW)
    both = (LiveFigures(each, (), ()) for each in (live, evaluated))
    return Watch(model, *both, gives_outlines=True).alerts


@pytest.mark.parametrize("is_evaluated", [True, False])
@pytest.mark.parametrize(("times", "word"), [(0.4, "under"), (2.5, "over"), (0, "not outlined")])
def test_a_structure_that_shrinks_grows_or_vanishes_raises_an_alert(is_evaluated, times, word):
    evaluated, usual = studies(30, 0) if is_evaluated else [], studies(40, 1)
    assert not alerts(usual, evaluated)
    ((kind, told),) = alerts(usual + studies(20, 2, times), evaluated)
    assert kind == Alert.VOLUMES and told.startswith(f"volume of parotid: {word}")


def test_a_new_scanner_and_more_abstention_raise_alerts():
    live = studies(10, 1, scanner="B") + [PredictionOutcome()] * 10
    assert set(dict(alerts(live, studies(30, 0)))) == {Alert.SCANNER, Alert.ABSTENTION}


def test_rounding_is_no_drift_even_if_the_reference_never_varied():
    def alike(ml):
        return [PredictionOutcome(label="outlined", volumes_ml={"lens": ml})] * 30

    assert not alerts(alike(0.25), alike(0.254))
