"""Trains the demo's staging model, from scratch, on phantoms."""

from itertools import cycle, islice, product

from handlers.contract.sites import Site
from handlers.locating import locate
from handlers.staging.fitting import Example
from handlers.staging.preparation import SlicePlan, cut_slices, record_row
from handlers.staging.targets import T_CATEGORY
from models.bundle import Bundle
from models.locator.locator import Locator
from models.slices.fitting import SliceRecipe
from node.demo.phantom import DIAMETERS_MM, make_phantom
from node.demo.records import clinic_note
from node.progress import each_with_progress
from node.storage.keys import SiteKey
from node.training.staging import StagingRun, fit_bundle

PHANTOMS = 42
"""They have the seeds below this number; any other seed gives an unseen phantom."""
PLAN = SlicePlan(count=20, pixels=64, field_mm=144)
RECIPE = SliceRecipe(epochs=32, patients_a_step=3, mirror=True)


def train_demo_model(locator: Locator, key: SiteKey) -> Bundle:
    kinds = islice(cycle(product(DIAMETERS_MM, ("left", "right"))), PHANTOMS)
    examples = []
    for seed, (t_category, side) in each_with_progress(
        "Making and locating phantoms", list(enumerate(kinds))
    ):
        phantom = make_phantom(seed, t_category, side)
        volume = phantom.volume()
        slices = cut_slices(volume, locate(volume, locator), PLAN)
        record = record_row([clinic_note(phantom.lesion, seed)], None, None, Site.OROPHARYNX)
        examples.append(Example(f"phantom-{seed}", t_category, slices.hu, record))
    credit = "Synthetic necks, each with one spherical lesion, and synthetic notes."
    run = StagingRun("demo-staging", T_CATEGORY, PLAN, RECIPE, key, 8, credit, demo=True)
    return fit_bundle(run, examples, left_out=[])
