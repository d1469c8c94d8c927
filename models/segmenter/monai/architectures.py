"""The MONAI networks that a plan may name, and the arguments that they may be given.

No argument here names a file, a function or a download, and each size is bounded.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, Self

import torch
from monai.networks import nets
from pydantic import BeforeValidator, Field, model_validator
from torch import nn
from torch.overrides import TorchFunctionMode

from models.errors import HyoidError
from models.segmenter.monai.steps import MAX_CLASSES, PlanPart

NETWORKS: dict[str, type[nn.Module]] = {
    each.__name__: each
    for each in (
        nets.AttentionUnet,
        nets.BasicUNet,
        nets.DynUNet,
        nets.HighResNet,
        nets.MedNeXt,
        nets.SegResNet,
        nets.SegResNetDS,
        nets.SwinUNETR,
        nets.UNet,
        nets.UNETR,
        nets.VNet,
    )
}
MAX_WEIGHTS = 500_000_000

_lower_case = BeforeValidator(lambda text: text.lower() if isinstance(text, str) else text)
Width = Annotated[int, Field(ge=1, le=8192)]
Count = Annotated[int, Field(ge=0, le=32)]
Rate = Annotated[float, Field(ge=0, le=1)]
Widths = Annotated[list[Width], Field(max_length=12)]
Counts = Annotated[list[Count], Field(max_length=12)]
Kernels = Annotated[list[Count | Counts], Field(max_length=12)]
ActivationName = Annotated[
    Literal[
        "celu", "elu", "gelu", "leakyrelu", "memswish", "mish", "prelu", "relu", "relu6", "selu",
        "sigmoid", "swish", "tanh",
    ],
    _lower_case,
]  # fmt: skip
NormName = Annotated[Literal["batch", "group", "instance", "layer", "syncbatch"], _lower_case]
LayerOption = Literal[
    "affine", "alpha", "eps", "init", "inplace", "momentum", "negative_slope", "num_groups",
    "num_parameters", "p", "track_running_stats",
]  # fmt: skip
LayerOptions = dict[LayerOption, bool | Width | float]
Activation = ActivationName | tuple[ActivationName, LayerOptions]
Norm = NormName | tuple[NormName, LayerOptions]
Upsampling = Literal["deconv", "deconvgroup", "nontrainable", "pixelshuffle"]


class HighResBlock(PlanPart):
    """One of HighResNet's `layer_params`."""

    name: Annotated[str, Field(max_length=40)] = ""
    n_features: Width | None = None
    kernel_size: Count | None = None
    kernels: Counts | None = None
    repeat: Count | None = None


class NetworkArguments(PlanPart):
    """Those of all the networks together. Only the arguments that were given are passed on."""

    spatial_dims: Literal[2, 3] | None = None
    in_channels: Width | None = None
    out_channels: Annotated[int, Field(ge=1, le=MAX_CLASSES)] | None = None
    img_size: Width | Widths | None = None
    resolution: Annotated[list[Annotated[float, Field(gt=0)]], Field(max_length=3)] | None = None

    channels: Widths | None = None
    features: Widths | None = None
    filters: Widths | None = None
    init_filters: Width | None = None
    feature_size: Width | None = None
    hidden_size: Width | None = None
    mlp_dim: Width | None = None
    mlp_ratio: Annotated[float, Field(gt=0, le=16)] | None = None
    encoder_expansion_ratio: Count | Counts | None = None
    decoder_expansion_ratio: Count | Counts | None = None
    bottleneck_expansion_ratio: Count | None = None

    strides: Kernels | None = None
    kernel_size: Count | Kernels | None = None
    up_kernel_size: Count | Counts | None = None
    upsample_kernel_size: Kernels | None = None
    patch_size: Count | None = None
    window_size: Count | Counts | None = None

    num_res_units: Count | None = None
    blocks_down: Counts | None = None
    blocks_up: Counts | None = None
    blocks_bottleneck: Count | None = None
    depths: Counts | None = None
    num_heads: Width | Widths | None = None
    num_groups: Width | None = None
    dsdepth: Count | None = None
    deep_supr_num: Count | None = None
    layer_params: Annotated[list[HighResBlock], Field(max_length=12)] | None = None

    act: Activation | None = None
    act_name: Activation | None = None
    acti_type: Activation | None = None
    norm: Norm | None = None
    norm_name: Norm | Literal[""] | None = None
    norm_type: Norm | None = None
    adn_ordering: Annotated[str, Field(pattern="^[ADNadn]{1,3}$")] | None = None
    upsample: Upsampling | None = None
    upsample_mode: Upsampling | None = None
    downsample: Literal["merging", "mergingv2"] | None = None
    proj_type: Literal["conv", "perceptron"] | None = None
    channel_matching: Literal["pad", "project"] | None = None

    dropout: Rate | None = None
    dropout_prob: Rate | None = None
    dropout_prob_down: Rate | None = None
    dropout_prob_up: tuple[Rate, Rate] | None = None
    dropout_dim: Literal[1, 2, 3] | None = None
    dropout_rate: Rate | None = None
    dropout_path_rate: Rate | None = None
    drop_rate: Rate | None = None
    attn_drop_rate: Rate | None = None

    bias: bool | None = None
    trans_bias: bool | None = None
    qkv_bias: bool | None = None
    conv_block: bool | None = None
    res_block: bool | None = None
    deep_supervision: bool | None = None
    normalize: bool | None = None
    patch_norm: bool | None = None
    global_resp_norm: bool | None = None
    use_conv_final: bool | None = None
    use_residual_connection: bool | None = None
    use_v2: bool | None = None


class MonaiNetwork(PlanPart):
    """A network by its name in `monai.networks.nets`."""

    name: str
    arguments: NetworkArguments

    @model_validator(mode="after")
    def _is_allowed(self) -> Self:
        if self.name not in NETWORKS:
            raise ValueError(f"the network must be one of {', '.join(NETWORKS)}")
        self._bound()
        return self

    def argument(self, name: str) -> Any:
        """As it was given, or MONAI's default."""
        return self._bound().arguments[name]

    def build(self) -> nn.Module:
        return NETWORKS[self.name](**self.arguments.model_dump(exclude_unset=True))

    def outline(self) -> nn.Module:
        """The network without memory for its weights. Refuses one that is too large."""
        try:
            with torch.device("meta"), _RealLinspace():
                network = self.build().eval()
        except Exception as error:  # each network raises its own classes for wrong arguments
            raise HyoidError(
                f"MONAI cannot build this {self.name}: {str(error)[:200]!r}. Check its arguments."
            ) from error
        if (count := sum(each.numel() for each in network.state_dict().values())) > MAX_WEIGHTS:
            raise HyoidError(
                f"The {self.name} is too large: it has {count:,} weights, and the limit is "
                f"{MAX_WEIGHTS:,}. Use a smaller network."
            )
        return network

    def _bound(self) -> inspect.BoundArguments:
        given = self.arguments.model_dump(exclude_unset=True)
        try:
            bound = inspect.signature(NETWORKS[self.name]).bind(**given)
        except TypeError as error:
            raise ValueError(f"{self.name}: {error}") from error
        bound.apply_defaults()
        return bound


class _RealLinspace(TorchFunctionMode):
    """SwinUNETR reads its dropout rates out of a tensor, which therefore needs values."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        on_the_cpu = {"device": "cpu"} if func is torch.linspace else {}
        return func(*args, **(kwargs or {}) | on_the_cpu)
