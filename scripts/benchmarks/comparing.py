"""What the comparisons share: a figure with two sides, taking turns, and helper programs."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import computed_field

from handlers.geometry.images import Plane
from models.locator.anatomy import STRUCTURES
from node.base.progress import each_with_progress
from node.bench.context import BenchContext
from node.bench.figures import BenchFigure, TimedRun, Timings
from node.bench.processes import WatchedProcess
from scripts.benchmarks.answering import ANSWER

ROOT = Path(__file__).parents[2]


class Comparison(BenchFigure):
    """A row of the report that sets Hyoid beside a peer."""

    peer: Timings
    probability_difference: float | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ratio(self) -> float:
        """Hyoid's time divided by the peer's."""
        return self.hyoid.seconds.median / self.peer.seconds.median

    def lines(self) -> Iterator[str]:
        yield from super().lines()
        yield from self.peer.lines()
        faster = f", or {1 / self.ratio:.1f} x faster" if self.ratio < 1 else ""
        yield f"{'ratio':<18}{self.ratio:.2f} x the time{faster}"
        if self.probability_difference is not None:
            yield f"{'probabilities':<18}differ by {self.probability_difference:.4f} at most"


class AnsweringProcess(WatchedProcess):
    """A program from this folder that calls `answering`."""

    def __init__(
        self, name: str, command: Sequence[object], environment: Mapping[str, str]
    ) -> None:
        super().__init__(name, command, {**environment, "PYTHONPATH": str(ROOT)})

    def ready(self) -> float:
        """Waits until the program is ready, and returns that time."""
        return self.wait_for(ANSWER)[0]

    def ask(self, **question: object) -> Any:
        assert self._process.stdin is not None
        since = len(self.lines)
        with suppress(BrokenPipeError):  # `wait_for` reports that the program has stopped
            print(json.dumps(question, default=str), file=self._process.stdin, flush=True)
        return json.loads(self.wait_for(f"{ANSWER}(.*)", since)[1][1])


def interleaved(
    title: str, repeats: int, *sides: Callable[[], TimedRun]
) -> list[Sequence[TimedRun]]:
    """Runs the sides in turn, so that other load on the machine slows them all alike."""
    rounds = [[side() for side in sides] for _ in each_with_progress(title, range(repeats))]
    return list(zip(*rounds, strict=True))


def bundle_folder(context: BenchContext, task: str) -> Path:
    """Writes an untrained bundle, with a file that tells a peer which slices Hyoid reads."""
    if not (folder := context.folder / task).exists():
        model = context.models[task]
        model.bundle.write(folder)
        scan = model.case.scan
        centres = {
            "views": [place.centre for place in model.views.places if isinstance(place, Plane)],
            "structures": [scan.anatomy.whole[each].centre for each in STRUCTURES],
        }
        corner = scan.volume.origins[0]  # the peers count (z, y, x) mm from the first voxel
        where = {name: (each - corner)[:, ::-1].tolist() for name, each in centres.items()}
        (folder / "where.json").write_text(json.dumps(where))
    return folder
