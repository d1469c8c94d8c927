"""The benchmarks of training, of large studies and of many studies run, at a tiny size."""

import needs
import pytest

from node.bench.context import BenchContext, BenchOptions
from node.bench.scans import ScanShape
from scripts.benchmarks import large_studies, scale, training


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    options = BenchOptions(1, ScanShape(slices=100, side=128), "test_resnet", warm_ups=0)
    return BenchContext(tmp_path_factory.mktemp("bench"), options)


def test_each_page_of_a_full_node_is_timed_and_shows_what_it_should(context):
    *timed, idle = scale.with_many_studies(context, count=40, idle_seconds=0.2)
    assert len(timed) == 12 and "of a core" in idle.note


def test_an_enhanced_ct_gets_its_results(context):
    needs.program("storescu")
    (figure,) = large_studies.enhanced_ct(context)
    assert "MB in `serve`" in figure.note and "cartilage" in figure.hyoid.stages


def test_both_sides_of_training_are_timed(context):
    (figure,) = training.beside_a_plain_loop(context, steps={"stacks": 1})
    assert figure.peer.name == "a plain loop" and figure.ratio > 0
