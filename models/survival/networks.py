"""Networks that give five yearly log hazards. Each holds many members, which train as one."""

import torch
from torch import Tensor, nn

from models.grid import Array
from models.survival.outcomes import YEAR_ENDS

YEARS = len(YEAR_ENDS)
HIDDEN = 16
FUZZY_SETS = (-0.75, 0.0, 0.75)
"""Where low, middling and high start out, on an input whose usual range is about -1 to 1."""
RULES = 5


class DenseLayer(nn.Module):
    """One linear layer for each member."""

    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(members, inputs, outputs) / inputs**0.5 / 2)
        self.bias = nn.Parameter(torch.zeros(members, 1, outputs))

    def forward(self, values: Tensor) -> Tensor:
        if values.dim() == 2:  # the same for all members, so one product serves them
            return torch.einsum("pi,mio->mpo", values, self.weight) + self.bias
        return torch.baddbmm(self.bias, values, self.weight)


class HazardNet(nn.Module):
    """Turns (patients, columns) into log hazards of (members, patients, years)."""

    def __init__(self, members: int, columns: int, outputs: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            DenseLayer(members, columns, HIDDEN), nn.Tanh(), DenseLayer(members, HIDDEN, outputs)
        )
        self.baseline = nn.Parameter(torch.zeros(members, 1, YEARS))

    def roughness(self) -> Tensor:
        """The L2 penalty on the weights."""
        dense = [layer for layer in self.layers if isinstance(layer, DenseLayer)]
        return torch.stack([layer.weight.square().sum() for layer in dense]).sum()

    @torch.no_grad()
    def curves(self, columns: Array) -> Tensor:
        log_hazards = self(torch.tensor(columns, dtype=self.baseline.dtype))
        return torch.exp(-log_hazards.exp().cumsum(dim=-1))


class DenseNet(HazardNet):
    """A plain network with one hidden layer, for comparison with the fuzzy network."""

    def __init__(self, members: int, columns: int) -> None:
        super().__init__(members, columns, YEARS)

    def forward(self, columns: Tensor) -> Tensor:
        return self.baseline + self.layers(columns)


class FuzzyNet(HazardNet):
    """Gaussian memberships, dense layers, rule strengths, and the rules' weighted average.

    The members share the fuzzy sets and what each rule concludes, so a rule means one thing.
    """

    def __init__(self, members: int, columns: int) -> None:
        super().__init__(members, columns * len(FUZZY_SETS), RULES)
        self.centres = nn.Parameter(torch.tensor(FUZZY_SETS).repeat(columns, 1))
        self.log_widths = nn.Parameter(torch.zeros(columns, len(FUZZY_SETS)))
        self.conclusions = nn.Parameter(_first_conclusions())

    def strengths(self, columns: Tensor) -> Tensor:
        distances = (columns[..., None] - self.centres) / self.log_widths.exp()
        memberships = torch.exp(-distances.square() / 2).flatten(1)
        return self.layers(memberships - 0.75).softmax(dim=-1)

    def forward(self, columns: Tensor) -> Tensor:
        return self.baseline + self.strengths(columns) @ self.conclusions

    def roughness(self) -> Tensor:
        moved = (
            self.centres - torch.tensor(FUZZY_SETS),
            self.log_widths,
            self.conclusions - _first_conclusions(),
        )
        shared = torch.stack([each.square().sum() for each in moved]).sum()
        return super().roughness() + len(self.baseline) * shared


def _first_conclusions() -> Tensor:
    """The rules start from much better survival than the cohort's, and end at much worse."""
    return torch.linspace(-3, 3, RULES)[:, None].repeat(1, YEARS)
