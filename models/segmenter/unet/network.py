"""The network of the locator, and of every segmenter that Hyoid trains."""

import torch
from torch import nn

from models.segmenter.unet.blocks import u_net


class OutlineNetwork(nn.Module):
    """Hounsfield units (batch, 1, z, y, x) to one logit map a structure.

    The U-Net works at half resolution, which is what makes it affordable on a CPU. A voxel-wise
    head then sees the image again and restores the edges of thin bone.
    """

    def __init__(self, channels: tuple[int, ...], features: int, structures: int) -> None:
        super().__init__()
        self.unet = u_net(2, features, channels)
        hidden = max(16, features, structures)
        answer = nn.Conv3d(hidden, structures, 1)
        nn.init.constant_(answer.get_parameter("bias"), -4.0)  # nearly every voxel is background
        self.head = nn.Sequential(
            nn.Conv3d(features + 2, hidden, 1), nn.LeakyReLU(inplace=True), answer
        )

    def forward(self, hu: torch.Tensor) -> torch.Tensor:
        image = windowed(hu)
        features = self.unet(image)
        if features.requires_grad:  # as a slice of the joined tensor's, it is slow in bfloat16
            features.register_hook(lambda e: e.contiguous(memory_format=torch.channels_last_3d))
        return self.head(torch.cat([features, image.to(features.dtype)], 1))


def windowed(hu: torch.Tensor) -> torch.Tensor:
    """Air is zero in both windows, so a convolution's zero padding looks like air."""
    wide = (hu.clamp(-1000, 1500) + 1000) / 1000
    soft = (hu.clamp(-200, 400) + 200) / 300
    return torch.cat([wide, soft], 1).contiguous(memory_format=torch.channels_last_3d)
