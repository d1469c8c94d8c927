"""What the measurements of one run share: a folder, a key, phantom studies and models."""

import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch

from models.errors import HyoidError
from node.bench.processes import HYOID_COMMAND, WatchedProcess
from node.bench.scans import NECK, PhantomStudy, ScanShape, write_study
from node.bench.serving import BenchNode, write_config
from node.bench.untrained import CLASSES, UntrainedModel, untrained_models
from node.config.settings import load_config
from node.registry.installed import Registry
from node.storage.keys import SiteKey
from node.storage.store import Store


class NotMeasurableError(HyoidError):
    """This machine lacks something that a measurement needs. The message says how to get it."""


@dataclass(frozen=True)
class BenchOptions:
    """The size of a run. Only tests change `backbone` (to a small network) and `warm_ups`."""

    repeats: int = 5
    shape: ScanShape = NECK
    backbone: str | None = None
    warm_ups: int = 1


class BenchContext:
    """Makes each shared thing when it is first needed."""

    def __init__(self, folder: Path, options: BenchOptions) -> None:
        self.folder, self.options, self.keys = folder, options, folder / "keys"
        SiteKey.create(self.keys)
        self._studies: dict[tuple[ScanShape, bool], PhantomStudy] = {}

    @cached_property
    def models(self) -> dict[str, UntrainedModel]:
        print("Making untrained models", file=sys.stderr)
        return untrained_models(SiteKey.read(self.keys), self.options.shape, self.options.backbone)

    def study(self, shape: ScanShape | None = None, jpeg_2000: bool = False) -> PhantomStudy:
        key = shape or self.options.shape, jpeg_2000
        if key not in self._studies:
            print(f"Making a phantom study of {key[0].slices} slices", file=sys.stderr)
            self._studies[key] = write_study(self.folder / f"study-{len(self._studies)}", *key)
        return self._studies[key]

    def environment(self, on_gpu: bool = False) -> dict[str, str]:
        """The variables for a child process. They hide any GPU unless `on_gpu` is set."""
        if on_gpu and not torch.cuda.is_available():
            raise NotMeasurableError("PyTorch finds no CUDA GPU on this machine.")
        return {"TMPDIR": str(self.folder)} | ({} if on_gpu else {"CUDA_VISIBLE_DEVICES": ""})

    @contextmanager
    def node(
        self, tasks: Sequence[str] = tuple(CLASSES), on_gpu: bool = False
    ) -> Iterator[BenchNode]:
        """Runs `hyoid serve` with these models. A node with no `tasks` only receives."""
        environment = self.environment(on_gpu)
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            config = load_config(path := write_config(Path(folder), analyses=bool(tasks)))
            store = Store.open(config.node)
            for task in tasks:
                Registry(store).install(self.models[task].bundle)
            print("Starting a node", file=sys.stderr)
            command = [*HYOID_COMMAND, "serve", "--config", path]
            with WatchedProcess("hyoid serve", command, environment) as process:
                process.wait_for("ready: ")
                yield BenchNode(process, store, path, tasks)
