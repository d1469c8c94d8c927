"""Works out the size of every array in an ONNX model without running it, to bound its memory."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from models.errors import HyoidError

STANDARD_DOMAINS = ("", "ai.onnx")
MAX_CONSTANT_VALUES = 2**28
"""Of the arrays that it makes without the image. A runtime computes these as it loads."""
MAX_LIVE_VALUES = 2**31
"""Of the arrays that it needs at one time."""
SMALL = 1024
"""An array that holds sizes has at most this many values."""
SIZE_ARITHMETIC = {
    "Abs", "Add", "And", "Cast", "CastLike", "Ceil", "Clip", "Concat", "Constant",
    "ConstantOfShape", "Div", "Equal", "Expand", "Flatten", "Floor", "Gather", "Greater",
    "GreaterOrEqual", "Identity", "Less", "LessOrEqual", "Max", "Min", "Mod", "Mul", "Neg", "Not",
    "Or", "Pow", "Range", "Reciprocal", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum",
    "Reshape", "Round", "ScatterND", "Slice", "Split", "Sqrt", "Squeeze", "Sub", "Tile",
    "Transpose", "Unsqueeze", "Where",
}  # fmt: skip


def fix_shapes(model: onnx.ModelProto, image: onnx.ValueInfoProto, shape: Sequence[int]) -> None:
    """Sets the sizes of the input and outputs, and replaces each If with the branch it takes."""
    graph = model.graph
    image.type.CopyFrom(helper.make_tensor_type_proto(image.type.tensor_type.elem_type, shape))
    sizes = _SizeInference(model, image)
    nodes = list(sizes.follow(list(graph.node)))
    sizes.require_modest_memory(nodes)
    del graph.node[:], graph.value_info[:]
    graph.node.extend(nodes)
    for output in graph.output:
        output.type.CopyFrom(sizes.types[output.name])


class _SizeInference:
    """ONNX's own inference stops at computed sizes, so this also does the arithmetic on sizes."""

    def __init__(self, model: onnx.ModelProto, image: onnx.ValueInfoProto) -> None:
        self._graph = model.graph
        versions = [each.version for each in model.opset_import if each.domain in STANDARD_DOMAINS]
        self._opset = max(versions, default=1)
        self.types = {image.name: image.type}
        self._values: dict[str, onnx.TensorProto] = {}
        self._from_image = {image.name}
        self._add_weights(model.graph.initializer)

    def follow(self, nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
        for node in nodes:
            if node.op_type == "If":
                yield from self.follow(self._branch(node))
                continue
            try:
                self._infer(node)
            except HyoidError:
                raise
            except Exception as error:  # ONNX and NumPy raise many classes for a faulty graph
                fault = str(error).partition("\n")[0][:200]
                raise HyoidError(
                    f"The ONNX model's {node.op_type} operation fails for an input of this size: "
                    f"{fault!r}. Check the size that the network was made for."
                ) from error
            yield node

    def require_modest_memory(self, nodes: Sequence[onnx.NodeProto]) -> None:
        uses = Counter(name for node in nodes for name in node.input)
        constant = live = 0
        for node in nodes:
            for name in filter(None, node.output):
                if name in self._from_image:
                    live += self._count(name)
                elif node.op_type not in ("Constant", "Identity"):
                    constant += self._count(name)
            if constant > MAX_CONSTANT_VALUES or live > MAX_LIVE_VALUES:
                raise HyoidError(
                    f"The ONNX model is too large: at a {node.op_type} operation it holds "
                    f"{constant + live:,} numbers. Use a smaller network or a smaller input."
                )
            for name in node.input:
                uses[name] -= 1
                if not uses[name] and name in self._from_image:
                    live -= self._count(name)

    def _add_weights(self, tensors: Iterable[onnx.TensorProto]) -> None:
        for tensor in tensors:
            self.types[tensor.name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
            if math.prod(tensor.dims) <= SMALL:
                self._values[tensor.name] = tensor

    def _branch(self, node: onnx.NodeProto) -> list[onnx.NodeProto]:
        condition = self._values.get(node.input[0])
        if condition is None:
            raise _depends_on_the_image(node)
        taken = "then_branch" if numpy_helper.to_array(condition).all() else "else_branch"
        branch = helper.get_node_attr_value(node, taken)
        self._graph.initializer.extend(branch.initializer)
        self._add_weights(branch.initializer)
        results = zip(branch.output, node.output, strict=False)
        return [*branch.node, *(helper.make_node("Identity", [a.name], [b]) for a, b in results)]

    def _infer(self, node: onnx.NodeProto) -> None:
        inputs, outputs = list(filter(None, node.input)), list(filter(None, node.output))
        known = {name: self._values[name] for name in inputs if name in self._values}
        types = {name: self.types[name] for name in inputs} | {"": onnx.TypeProto()}
        schema = onnx.defs.get_schema(node.op_type, self._opset)
        opsets = [helper.make_opsetid("", self._opset)]
        inferred = onnx.shape_inference.infer_node_outputs(schema, node, types, known, None, opsets)
        if node.op_type in ("GroupNormalization", "MeanVarianceNormalization"):
            inferred = {outputs[0]: types[inputs[0]]}  # ONNX has no rule for these
        for name in outputs:
            tensor = inferred.get(name, onnx.TypeProto()).tensor_type
            sizes = tensor.shape.dim
            if not tensor.HasField("shape") or not all(s.HasField("dim_value") for s in sizes):
                raise _depends_on_the_image(node)
            if any(size.dim_value < 0 for size in sizes):
                raise ValueError("a size is negative")
            self.types[name] = inferred[name]
        if node.op_type == "Shape":
            ends = {each.name: each.i for each in node.attribute}
            shape = self._sizes(inputs[0])[ends.get("start") : ends.get("end")]
            self._values[outputs[0]] = numpy_helper.from_array(np.array(shape, np.int64))
        elif node.op_type == "Size":
            self._values[outputs[0]] = numpy_helper.from_array(np.array(self._count(inputs[0])))
        elif self._from_image.intersection(inputs):
            self._from_image.update(outputs)
        elif (
            node.op_type in SIZE_ARITHMETIC
            and known.keys() == set(inputs)
            and all(self._count(name) <= SMALL for name in outputs)
        ):
            self._compute(node, known)

    def _compute(self, node: onnx.NodeProto, known: dict[str, onnx.TensorProto]) -> None:
        inputs = [helper.make_value_info(name, self.types[name]) for name in known]
        outputs = [helper.make_value_info(name, self.types[name]) for name in node.output]
        graph = helper.make_graph([node], "sizes", inputs, outputs)
        arrays = {name: numpy_helper.to_array(tensor) for name, tensor in known.items()}
        results = ReferenceEvaluator(graph, opsets={"": self._opset}).run(None, arrays)
        for name, result in zip(node.output, results, strict=True):
            self._values[name] = numpy_helper.from_array(np.asarray(result))

    def _sizes(self, name: str) -> list[int]:
        return [size.dim_value for size in self.types[name].tensor_type.shape.dim]

    def _count(self, name: str) -> int:
        return math.prod(self._sizes(name))


def _depends_on_the_image(node: onnx.NodeProto) -> HyoidError:
    return HyoidError(
        f"The memory that the ONNX model needs cannot be known before it runs, because of a "
        f"{node.op_type} operation. Export the network alone, without its pre- or post-processing."
    )
