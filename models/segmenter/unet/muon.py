"""The Muon optimiser (Jordan et al., 2024), which learns outlines in far fewer steps than AdamW.

PyTorch's takes no convolutions. timm's works only in bfloat16, which many CPUs emulate slowly.
"""

from collections.abc import Iterable
from typing import Any

import torch

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
ITERATIONS = 5
MOMENTUM = 0.95
ADAM_STEP = 0.2
"""The usual size of one of AdamW's steps. Matching it lets both kinds share a learning rate."""
FEWEST_ROWS = 8


class Muon(torch.optim.AdamW):
    """Orthogonalises each convolution's step. Biases, norms and thin layers are left to AdamW."""

    def __init__(
        self, parameters: Iterable[torch.Tensor], weight_decay: float, precision: torch.dtype
    ) -> None:
        super().__init__(parameters, betas=(0.9, MOMENTUM), weight_decay=weight_decay)
        self._precision = precision

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for weight in group["params"]:
            if weight.ndim > 1 and len(weight) >= FEWEST_ROWS:
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                momentum.lerp_(weight.grad, 1 - MOMENTUM)
                rows = _orthogonal(momentum.flatten(1).to(self._precision))
                size = group["lr"] * ADAM_STEP * max(rows.shape) ** 0.5
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(rows.reshape(weight.shape), alpha=size)
                weight.grad = None  # so that AdamW passes over it
        return super().step(closure)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for state in state_dict["state"].values():
            state.setdefault("step", torch.tensor(0.0))  # AdamW expects one for every parameter
        super().load_state_dict(state_dict)


def _orthogonal(matrix: torch.Tensor) -> torch.Tensor:
    """Brings every singular value close to 1."""
    is_tall = matrix.shape[0] > matrix.shape[1]
    wide = matrix.T if is_tall else matrix
    wide = wide / wide.norm().clamp_min(1e-7)
    a, b, c = NEWTON_SCHULZ
    for _ in range(ITERATIONS):
        gram = wide @ wide.T
        wide = torch.addmm(wide, torch.addmm(gram, gram, gram, beta=b, alpha=c), wide, beta=a)
    return wide.T if is_tall else wide
