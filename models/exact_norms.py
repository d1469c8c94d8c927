"""Replaces OpenVINO's instance and group norms with ones that do not drift on a large patch.

OpenVINO adds up millions of values in one float32 sum. Where most of them are equal, as in the air
around a neck, the rounding does not cancel, and it changed over 1 % of a structure's voxels.
Averaging small blocks first keeps every sum short.
"""

from math import prod
from typing import Any

import numpy as np

from models.openvino_core import openvino

BLOCKS = {1: [512], 2: [16, 32], 3: [8, 8, 8]}
"""By the number of axes that are averaged."""
SHORT_SUM = 2**15


def make_norms_exact(graph: Any) -> None:
    """Changes the graph in place."""
    for node in graph.get_ordered_ops():
        if node.get_type_name() == "MVN" and _is_a_large_norm(node):
            names = node.output(0).get_names()
            exact = _normalised(node.input_value(0), node.get_attributes()["eps"]).output(0)
            node.output(0).replace(exact)
            exact.add_names(names)
    graph.validate_nodes_and_infer_types()


def _is_a_large_norm(node: Any) -> bool:
    settings, shape = node.get_attributes(), node.get_input_partial_shape(0)
    if shape.rank.is_dynamic or len(shape) - 2 not in BLOCKS or "eps_mode" not in settings:
        return False
    if not settings["normalize_variance"] or settings["eps_mode"].lower() != "inside_sqrt":
        return False
    axes = node.input_value(1).get_node()
    if axes.get_type_name() != "Constant":
        return False
    if sorted(axes.get_data().ravel() % len(shape)) != list(range(2, len(shape))):
        return False
    sides = list(shape)[2:]
    return any(s.is_dynamic for s in sides) or prod(s.get_length() for s in sides) > SHORT_SUM


def _normalised(x: Any, epsilon: float) -> Any:
    ops, kind = openvino().opset13, x.get_element_type()
    axes = np.arange(2, len(x.get_partial_shape()))
    block = BLOCKS[len(axes)]
    count = ops.reduce_prod(ops.gather(ops.shape_of(x), axes, 0), 0)
    share = ops.divide(ops.constant(prod(block), kind), ops.convert(count, kind))
    sides = list(x.get_partial_shape())[2:]
    # Zeros fill the last block, which leaves the sum as it is.
    pads = [
        n - 1 if side.is_dynamic else -side.get_length() % n
        for side, n in zip(sides, block, strict=True)
    ]

    def mean(values: Any) -> Any:
        blocks = ops.avg_pool(values, block, [0] * len(axes), pads, block, False)
        return ops.multiply(ops.reduce_sum(blocks, axes, True), share)

    centre = mean(x)
    variance = mean(ops.squared_difference(x, centre))
    scale = ops.power(ops.add(variance, ops.constant(epsilon, kind)), ops.constant(-0.5, kind))
    return ops.multiply(ops.subtract(x, centre), scale)
