"""An ONNX file is checked before any runtime sees it."""

import numpy as np
import onnx
import pytest
import torch
from monai_models import onnx_graph
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node as node

from models.errors import HyoidError
from models.onnx_files import OnnxModel
from models.runtime import for_onnx

SHAPE = (1, 1, 4, 4, 4)
RELU = node("Relu", ["x"], ["y"])


def constant(name, value):
    return numpy_helper.from_array(np.array(value), name)


def branch(*nodes):
    output = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)
    return helper.make_graph(nodes, "branch", [], [output])


def choice(taken, other):
    choose = node("If", ["yes"], ["y"], then_branch=branch(taken), else_branch=branch(other))
    return onnx_graph([choose], [constant("yes", True)])


def with_outside_weights(**entries):
    weights = TensorProto(name="w", dims=[1], data_type=TensorProto.FLOAT)
    weights.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        weights.external_data.add(key=key, value=str(value))
    return onnx_graph([node("Constant", [], ["w"], value=weights), node("Add", ["x", "w"], ["y"])])


def read(model, folder):
    (path := folder / "model.onnx").write_bytes(model.SerializeToString())
    return OnnxModel.read(path)


PYTHON = node("PyOp", ["x"], ["z"], domain="ai.onnx.contrib")
REFUSED = {
    "'ai.onnx.contrib.PyOp'": choice(node("Relu", ["x"], ["r"]), PYTHON),
    "'ATen'": onnx_graph([node("ATen", ["x"], ["y"])]),
    "Loop, which may never": onnx_graph([node("Loop", ["", ""], ["y"], body=branch(RELU))]),
    "RandomNormalLike": onnx_graph([node("RandomNormalLike", ["x"], ["y"])]),
    "functions of its own": onnx_graph(
        [RELU], functions=[helper.make_function("own", "F", ["x"], ["y"], [RELU], [])]
    ),
    "2 inputs": onnx_graph([RELU], inputs=("x", "other")),
    "not valid": onnx_graph([node("Relu", ["nothing"], ["y"])]),
    "cannot be known before it runs, because of a NonZero": onnx_graph(
        [node("NonZero", ["x"], ["where"]), node("Cast", ["where"], ["y"], to=TensorProto.FLOAT)]
    ),
    "too large: at a Tile": onnx_graph(
        [node("Tile", ["x", "times"], ["y"])], [constant("times", [1, 1, 999, 999, 999])]
    ),
    "too large: it has": onnx_graph([RELU], [TensorProto(name="w", dims=[2**40], data_type=1)]),
    "Add operation fails": onnx_graph(
        [node("Add", ["x", "w"], ["y"])], [constant("w", np.ones(3, np.float32))]
    ),
    "takes 1 x 1 x any x 8, not 1 x 1 x 4 x 4 x 4": onnx_graph([RELU], shape=(1, 1, "rows", 8)),
    "no ONNX network": onnx.ModelProto(),
}


@pytest.mark.parametrize("named", REFUSED)
def test_it_is_refused_by_name(named, tmp_path):
    with pytest.raises(HyoidError) as caught:
        read(REFUSED[named], tmp_path).fixed(SHAPE)
    assert named in str(caught.value)


def test_a_file_of_another_kind_is_refused(tmp_path):
    torch.save({}, path := tmp_path / "model.onnx")
    with pytest.raises(HyoidError, match="not an ONNX model"):
        OnnxModel.read(path)


def test_an_operator_whose_name_is_not_text_is_refused():
    content = onnx_graph([RELU]).SerializeToString().replace(b"Relu", b"\xffelu")
    with pytest.raises(HyoidError, match="not part of the ONNX standard"):
        OnnxModel.parse(content)


def test_weights_beside_the_model_are_taken_in(tmp_path):
    (weights := tmp_path / "model.data").write_bytes(np.float32([1, 7]).tobytes())
    model = read(with_outside_weights(location="model.data", offset=4, length=4), tmp_path)
    with pytest.raises(HyoidError, match="shorter than"):
        read(with_outside_weights(location="model.data", offset=8, length=4), tmp_path)
    weights.unlink()
    network = for_onnx(OnnxModel.parse(model.content).fixed(SHAPE).content)
    assert (network(torch.ones(SHAPE)) == 8).all()


def test_weights_from_anywhere_else_are_refused(tmp_path):
    (private := tmp_path / "private").write_bytes(b"1234")
    (folder := tmp_path / "model").mkdir()
    (folder / "link").symlink_to(private)
    for location in ("../private", private, "link", "missing"):
        with pytest.raises(HyoidError, match="not a file in its own folder"):
            read(with_outside_weights(location=location), folder)
    with pytest.raises(HyoidError, match="refers to another file"):
        OnnxModel.parse(with_outside_weights(location="private").SerializeToString())


def test_only_the_branch_that_is_taken_reaches_the_runtime(tmp_path):
    model = read(choice(node("Neg", ["x"], ["n"]), node("Exp", ["x"], ["e"])), tmp_path).fixed(
        SHAPE
    )
    assert [each.op_type for each in onnx.load_from_string(model.content).graph.node] == [
        "Neg",
        "Identity",
    ]
    assert model.output_shapes == (SHAPE,)
    assert (for_onnx(model.content)(torch.ones(SHAPE)) == -1).all()
