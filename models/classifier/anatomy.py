"""The default network for a CT: a linear model of fixed features, compared across the midline."""

import torch
from torch import nn
from torch.nn import functional as F

from models.classifier.cells import CELLS, SOFT_TISSUES, CellEncoder
from models.classifier.network import Network, Pass
from models.classifier.recipe import Recipe

REGIONS = (6, 2, 1)
"""The cells are averaged over this many regions a side."""
FULLER_BY = 0.025
"""A side with this much more soft tissue, as a share of a cell, gets most of a heatmap."""

Family = tuple[int, int, str]
"""A source of features, a number of regions a side, and a way to compare with the mirror image."""


class AnatomyNetwork(Network):
    """Reads each region of a neck together with the same region on the other side.

    Necks differ far more between patients than between one patient's two sides. So each feature
    is given three times: the mean of both sides, their difference, and the size of that
    difference. Which of these matter for a label is learnt from the cohort.
    """

    def __init__(self, recipe: Recipe, classes: int, views: int) -> None:
        super().__init__()
        self.encoder, self._is_stack = CellEncoder(recipe), recipe.sagittal_pair is None
        width = sum(self.encoder.widths)
        self.usual = nn.Buffer(torch.zeros(width, min(CELLS, views), CELLS, CELLS))
        self.mean = nn.Buffer(torch.zeros(width, 1, 1, 1))
        self.deviation = nn.Buffer(torch.ones(width, 1, 1, 1))
        self.detector = nn.Sequential(
            nn.Conv3d(2 * width + 3, 16, 1),
            nn.ReLU(),
            nn.Conv3d(16, 8, (3 if self._is_stack else 1, 3, 3), padding="same"),
            nn.ReLU(),
            last := nn.Conv3d(8, 1, 1),
        )
        # Until it has learnt from contours, it says the same of every cell.
        nn.init.zeros_(last.weight)
        nn.init.constant_(last.get_parameter("bias"), -2.0)
        blank = self.families(torch.zeros(1, 2, *self.usual.shape))
        self.classifier = nn.Linear(sum(each.shape[1] for each in blank.values()), classes)

    def lesion_logits(self, cells: torch.Tensor) -> torch.Tensor:
        """How much of each cell is lesion, in the scan and in its mirror image."""
        own = (cells - self.mean) / self.deviation
        lines = [torch.linspace(-1.7, 1.7, n, device=own.device) for n in own.shape[3:]]
        places = torch.stack(torch.meshgrid(*lines, indexing="ij")).expand_as(own[:, :, :3])
        inputs = torch.cat([own, own - own.flip(1), places], 2).flatten(0, 1)
        logits = self.detector(inputs.contiguous(memory_format=torch.channels_last_3d))
        return logits.unflatten(0, (-1, 2))

    def families(self, cells: torch.Tensor) -> dict[Family, torch.Tensor]:
        """What the classifier reads, as (stacks, values) for each family."""
        measured = ((cells - self.mean) / self.deviation).split(self.encoder.widths, 2)
        found = {}
        for source, maps in enumerate((*measured, self.lesion_logits(cells).sigmoid())):
            own, mirror = (self._pooled(each, REGIONS[0]) for each in maps.unbind(1))
            ways = {"mean": own + mirror, "difference": own - mirror, "gap": (own - mirror).abs()}
            for regions in REGIONS:
                for way, values in ways.items():
                    found[source, regions, way] = self._pooled(values, regions).flatten(1)
        return found

    def forward(self, cells: torch.Tensor) -> torch.Tensor:
        logits = self.classifier(torch.cat(list(self.families(cells).values()), 1))
        return logits - logits.mean(1, keepdim=True)

    @torch.no_grad()
    def read(self, images: torch.Tensor) -> Pass:
        cells = self.encoder(images)

        @torch.enable_grad()
        def grad_cam(class_index: int) -> torch.Tensor:
            """How far each cell's difference from the usual neck moves the class's score."""
            given = cells.clone().requires_grad_()
            (gradient,) = torch.autograd.grad(self(given)[:, class_index].sum(), given)
            own, mirror = (gradient * (cells - self.usual)).sum(2, keepdim=True).unbind(1)
            heat = self._on_the_fuller_side(own + self.encoder.mirrored(mirror), cells[:, 0])
            in_views = F.interpolate(heat, (images.shape[2], CELLS, CELLS), mode="trilinear")
            return in_views[:, 0].relu()

        return Pass(self(cells), summary_of(cells), grad_cam)

    def _on_the_fuller_side(self, evidence: torch.Tensor, cells: torch.Tensor) -> torch.Tensor:
        """A difference belongs to both sides. It is shown where there is more soft tissue."""
        reach = (3 if self._is_stack and cells.shape[2] >= 3 else 1, 3, 3)
        both = torch.cat([evidence, cells[:, SOFT_TISSUES].sum(1, keepdim=True)], 1)
        smooth = F.avg_pool3d(both, reach, 1, tuple(side // 2 for side in reach))
        (here, soft), (there, opposite) = (
            e.chunk(2, 1) for e in (smooth, self.encoder.mirrored(smooth))
        )
        return (here + there) * ((soft - opposite) / FULLER_BY).sigmoid()

    def _pooled(self, maps: torch.Tensor, regions: int) -> torch.Tensor:
        depth = min(regions, maps.shape[2]) if self._is_stack else maps.shape[2]
        return F.adaptive_avg_pool3d(maps, (depth, regions, regions))


def summary_of(cells: torch.Tensor) -> torch.Tensor:
    """Each feature's mean and spread over a scan, for the out-of-distribution check."""
    return torch.cat(torch.std_mean(cells.float(), (1, 3, 4, 5)), 1)
