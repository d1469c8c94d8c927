"""The comparison with nnU-Net runs both sides on the same scan, and their masks agree."""

from node.bench.context import BenchContext, BenchOptions
from node.bench.scans import ScanShape
from scripts.benchmarks.segmenting import beside_nnunet


def test_both_sides_are_timed_and_agree(tmp_path):
    options = BenchOptions(1, ScanShape(slices=100, side=128), backbone="small")
    scan, neck, *_ = beside_nnunet(BenchContext(tmp_path, options))
    assert (scan.name, neck.name) == ("outlines in the whole scan", "outlines in the neck")
    assert scan.peer.name == "nnU-Net" and scan.peer == neck.peer
    assert float(scan.note.removeprefix("lowest Dice")) >= 0.99
