"""The locator's network."""

import torch
from monai.networks.nets import UNet
from torch import nn

STRIDE = 8
"""Every side of the input must be a multiple of this."""


class LocatorNetwork(nn.Module):
    """Hounsfield units (batch, 1, z, y, x) to one logit map a structure.

    The U-Net works at half resolution, which is what makes it affordable on a CPU. A voxel-wise
    head then sees the image again and restores the edges of thin bone.
    """

    def __init__(self, channels: tuple[int, ...], structures: int) -> None:
        super().__init__()
        features = 8
        # Batch norm, unlike instance norm, answers the same for a crop as for a whole scan.
        self.unet = UNet(
            spatial_dims=3,
            in_channels=2,
            out_channels=features,
            channels=channels,
            strides=(2, 2, 2),
            num_res_units=2,
            norm="batch",
            act=("leakyrelu", {"inplace": True}),
        )
        # Keep the last up-sampling and drop the full-resolution residual unit that follows it.
        up_sampling = self.unet.get_submodule("model.2.0")
        self.unet.set_submodule("model.2", up_sampling)
        answer = nn.Conv3d(16, structures, 1)
        nn.init.constant_(answer.get_parameter("bias"), -4.0)  # nearly every voxel is background
        self.head = nn.Sequential(
            nn.Conv3d(features + 2, 16, 1), nn.LeakyReLU(inplace=True), answer
        )

    def forward(self, hu: torch.Tensor) -> torch.Tensor:
        # Air is zero in both windows, so a convolution's zero padding looks like air.
        wide = (hu.clamp(-1000, 1500) + 1000) / 1000
        soft = (hu.clamp(-200, 400) + 200) / 300
        image = torch.cat([wide, soft], 1).contiguous(memory_format=torch.channels_last_3d)
        return self.head(torch.cat([self.unet(image), image], 1))
