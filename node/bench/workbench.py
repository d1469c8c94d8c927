"""What the parts of one run share. Each thing is made when it is first needed."""

import json
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import torch

from node.bench.peers import Orthanc, running_orthanc
from node.bench.processes import NO_GPU, LackingError
from node.bench.scans import Shape, Study, Syntax, write_study
from node.bench.serving import Node, serving, write_config
from node.bench.untrained import CLASSES, Untrained, untrained_models
from node.storage.keys import SiteKey


@dataclass(frozen=True)
class Choices:
    repeats: int = 5
    shape: Shape = field(default_factory=Shape)
    monai_deploy: Path | None = None
    backbone: str | None = None
    """In place of the papers', for a test."""


class Workbench:
    def __init__(self, folder: Path, choices: Choices) -> None:
        self.folder, self.choices, self.repeats = folder, choices, choices.repeats
        self.keys = folder / "keys"
        SiteKey.create(self.keys)
        self._studies: dict[tuple[Shape, Syntax], Study] = {}

    @cached_property
    def models(self) -> dict[str, Untrained]:
        tell("Making untrained models")
        made = untrained_models(SiteKey.read(self.keys), self.choices.shape, self.choices.backbone)
        for task, each in made.items():
            each.bundle.write(self.folder / task)
            (self.folder / task / "where.json").write_text(json.dumps(each.where))
        return made

    def bundle_folder(self, task: str) -> Path:
        return self.folder / self.models[task].bundle.manifest.task

    def study(self, syntax: Syntax = Syntax.UNCOMPRESSED, shape: Shape | None = None) -> Study:
        shape = shape or self.choices.shape
        if (shape, syntax) not in self._studies:
            tell(f"Making a phantom of {shape.slices} slices, {syntax}")
            folder = self.folder / f"{syntax.name}-{shape.slices}"
            self._studies[shape, syntax] = write_study(folder, shape, syntax)
        return self._studies[shape, syntax]

    def environment(self, on_gpu: bool = False) -> dict[str, str]:
        if on_gpu and not torch.cuda.is_available():
            raise LackingError("PyTorch finds no CUDA GPU. Run this on a machine that has one.")
        return {"TMPDIR": str(self.folder)} | ({} if on_gpu else NO_GPU)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            yield Path(folder)

    @contextmanager
    def orthanc(self, is_archive: bool = True) -> Iterator[Orthanc]:
        with self.scratch() as folder, running_orthanc(folder, is_archive) as running:
            yield running

    @contextmanager
    def node(
        self, archive: Orthanc | None, tasks: Sequence[str] = tuple(CLASSES), on_gpu: bool = False
    ) -> Iterator[Node]:
        environment, bundles = self.environment(on_gpu), [self.models[t].bundle for t in tasks]
        tell("Starting a node")
        with (
            self.scratch() as folder,
            serving(write_config(folder, archive), bundles, environment) as running,
        ):
            yield running


def tell(doing: str) -> None:
    print(doing, file=sys.stderr, flush=True)
