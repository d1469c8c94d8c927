"""How a locator is built and trained, with the trainer that every segmenter uses."""

from collections.abc import Callable, Mapping, Sequence

from pydantic import BaseModel, ConfigDict

from models.checkpoint import Checkpoint
from models.locator.anatomy import STRUCTURES
from models.segmenter.unet.network import OutlineNetwork
from models.segmenter.unet.scans import ContouredScan, ScanSummary

STRIDE = 8
"""Every side of the network's input must be a multiple of this."""


class LocatorRecipe(BaseModel):
    """The locator's resolution, network size and training settings."""

    model_config = ConfigDict(frozen=True)

    spacing_mm: tuple[float, float, float] = (3.5, 3.5, 3.0)
    channels: tuple[int, ...] = (32, 48, 64, 96)
    features: int = 8
    further_structures: tuple[str, ...] = ()
    """They are learnt because they teach the neck's layout, and are never reported."""
    steps: int = 5000
    learning_rate: float = 4e-3
    seed: int = 0

    @property
    def structures(self) -> tuple[str, ...]:
        return *STRUCTURES, *self.further_structures

    def network(self) -> OutlineNetwork:
        return OutlineNetwork(self.channels, self.features, len(self.structures))


def fit_locator(
    scans: Sequence[ContouredScan],
    summaries: Sequence[ScanSummary],
    mirrored: Mapping[str, str | None],
    recipe: LocatorRecipe,
    checkpoint: Checkpoint,
    on_progress: Callable[[float], None],
) -> OutlineNetwork:
    """`mirrored` gives each structure's name in a mirror image. Progress is a share of 1."""
    # Serving reads the recipe, and needs none of these.
    from models.locator.batches import CROP_SHAPES, crops_for_locating
    from models.segmenter.unet.fitting import TrainingRecipe, fit_network
    from models.segmenter.unet.plan import UNetPlan
    from models.segmenter.unet.planning import mirrored_outputs

    plan = UNetPlan(
        **recipe.model_dump(include={"spacing_mm", "channels", "features"}),
        patch=CROP_SHAPES[0],
        structures=recipe.structures,
        mirrored=mirrored_outputs(recipe.structures, mirrored),
    )
    budget = TrainingRecipe(**recipe.model_dump(include={"steps", "learning_rate", "seed"}))
    return fit_network(scans, summaries, plan, budget, checkpoint, on_progress, crops_for_locating)[
        0
    ]
