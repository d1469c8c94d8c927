"""From a volume to probabilities and heatmaps, with MONAI and timm, slice by slice in fp32."""

import json
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from monai import transforms
from monai.data import MetaTensor
from monai.utils import convert_to_tensor
from monai.visualize import GradCAM
from safetensors.torch import load_file
from scipy import ndimage
from torch import nn

from models import shipped
from models.grid import Array
from models.locator.recipe import LocatorRecipe
from node.base.stopwatch import stage

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
AIR = -1000.0
NEAR_MM = 7.0


@dataclass(frozen=True)
class Answer:
    """One model's probabilities and heatmaps."""

    task: str
    probabilities: dict[str, float]
    slices: Array
    """From 0 to 1. The slices with the highest score for the answer come first."""
    heatmaps: Array


class Recipe:
    """The shipped locator and the given classifiers, loaded without Hyoid's code for speed."""

    def __init__(self, bundles: list[Path]) -> None:
        folder = Path(shipped.__file__).parent / "locator"
        recipe = json.loads((folder / "bundle.json").read_text())["settings"]["recipe"]
        self._spacing = np.array(recipe["spacing_mm"][::-1])
        self._locator = LocatorRecipe(**recipe).network()
        self._locator.load_state_dict(load_file(folder / "weights.safetensors"))
        self._locator.to(DEVICE).eval()
        self._models = [_Model(each) for each in bundles]

    def answers(self, hu: Array, spacing: tuple[float, float, float]) -> list[Answer]:
        """Axial slices from the feet up. Spacings and positions are (z, y, x), in millimetres."""
        with stage("locating"):
            affine = torch.diag(torch.tensor([*spacing, 1.0]))
            volume = MetaTensor(torch.from_numpy(hu)[None].to(DEVICE), affine)
            found = self._locate(volume)
        answers = []
        for model in self._models:
            # Resampled another way, the anatomy lies a voxel off. Both must read the same slices.
            if np.abs(np.subtract(found, model.where["structures"])).max() > NEAR_MM:
                raise ValueError("It found the anatomy somewhere else than Hyoid did.")
            with stage("cutting"):
                centres = np.array(model.where["views"])
                chosen = np.rint(centres[:, 0] / spacing[0]).astype(int)
                images = model.cut(volume.as_tensor()[0, chosen], spacing[1:], centres[0, 1:])
            answers.append(model.answer(images))
        return answers

    def _locate(self, volume: MetaTensor) -> list[Array]:
        """Each structure's centre."""
        prepare = transforms.Compose(
            [
                transforms.Spacing(self._spacing, dtype=np.float32),
                transforms.CropForeground(
                    lambda hu: hu > -500, margin=4, allow_smaller=False, value=AIR
                ),
                transforms.DivisiblePad(8, method="end", value=AIR),
            ]
        )
        body = prepare(volume)
        image = body.as_tensor()[None]
        with torch.no_grad():
            mirrored = self._locator(image.flip(-1)).sigmoid().flip(-1)
            probabilities = (self._locator(image).sigmoid() + mirrored)[0, :2] / 2
        found = []
        for probability in probabilities.cpu().numpy():
            parts, _ = ndimage.label(probability > 0.1, np.ones((3, 3, 3)))
            parts[probability <= 0.5] = 0
            voxels = np.argwhere(parts == np.bincount(parts[parts > 0]).argmax())
            found.append(voxels.mean(0) * self._spacing + body.affine[:3, 3].cpu().numpy())
        return found


class _Model:
    def __init__(self, bundle: Path) -> None:
        manifest = json.loads((bundle / "bundle.json").read_text())
        settings, weights = manifest["settings"], load_file(bundle / "weights.safetensors")
        self.task, self.plan, self._classes = (
            manifest["task"],
            settings["plan"],
            settings["classes"],
        )
        recipe, self.where = settings["recipe"], json.loads((bundle / "where.json").read_text())
        self._has_bone = "bone" in recipe["channels"]
        self._members = []
        for k, name in enumerate(recipe["backbones"]):
            prefix = f"ensemble.{k}."
            own = {
                key.removeprefix(prefix).removeprefix("backbone."): value
                for key, value in weights.items()
                if key.startswith(prefix)
            }
            normalise = transforms.NormalizeIntensity(
                own.pop("mean").flatten(), own.pop("deviation").flatten(), channel_wise=True
            )
            network, last = _network(name, recipe["dense_units"], len(self._classes))
            network.load_state_dict(own)
            network.to(DEVICE).eval()
            grad_cam = GradCAM(network, last, postprocessing=lambda heatmap: heatmap)
            self._members.append((normalise, network, grad_cam))

    def cut(self, slices: torch.Tensor, spacing: tuple[float, ...], centre: Array) -> torch.Tensor:
        pixels, step = self.plan["pixels"], self.plan["field_mm"] / self.plan["pixels"]
        wanted = np.diag([step, step, 1, 1])
        wanted[:2, 3] = centre - step * (pixels - 1) / 2
        source = MetaTensor(slices, torch.diag(torch.tensor([*spacing, 1.0, 1.0])))
        resample = transforms.SpatialResample(dtype=np.float32)
        hu = resample(source, torch.from_numpy(wanted), (pixels, pixels))
        soft, bone = (
            convert_to_tensor(transforms.ScaleIntensityRange(*window, 0, 1, clip=True)(hu))
            for window in ((-160, 240), (-1050, 1950))
        )
        return torch.stack([soft, bone if self._has_bone else soft, soft], 1)

    def answer(self, images: torch.Tensor) -> Answer:
        with stage(f"{self.task} scoring"), torch.no_grad():
            by_member = [
                torch.cat([network(_batch(each, normalise)).softmax(1) for each in images])
                for normalise, network, _ in self._members
            ]
            scores = torch.stack(by_member).mean(0).cpu()
            probabilities = scores.mean(0)
            choice = int(probabilities.argmax())
        with stage(f"{self.task} Grad-CAM"):
            by_member = [
                torch.cat([grad_cam(_batch(each, normalise), choice).detach() for each in images])
                for normalise, _, grad_cam in self._members
            ]
            heatmaps = torch.stack(by_member).mean(0)[:, 0].cpu()
        order = scores[:, choice].argsort(descending=True)
        return Answer(
            self.task,
            dict(zip(self._classes, probabilities.tolist(), strict=True)),
            np.asarray(images[:, 0].cpu()[order]),
            np.asarray(heatmaps[order] / heatmaps.max().clamp_min(1e-12)),
        )


def _network(name: str, dense_units: int, classes: int) -> tuple[nn.Module, str]:
    """With the name of its last spatial layer."""
    body: Any = timm.create_model(name, num_classes=0)
    width = body.head_hidden_size
    dense = [nn.Linear(width, dense_units), nn.ReLU()] if dense_units else []
    layers = OrderedDict(
        body=body, dense=nn.Sequential(*dense), classifier=nn.Linear(dense_units or width, classes)
    )
    return nn.Sequential(layers), f"body.{body.feature_info[-1]['module']}"


def _batch(image: torch.Tensor, normalise: Any) -> torch.Tensor:
    """The transform works in place, and gives a MetaTensor, which would slow every layer."""
    return normalise(image.clone()).as_tensor()[None]
