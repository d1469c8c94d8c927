"""Reads an ONNX file, and refuses one that could load code, read other files or never finish."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import onnx
from google.protobuf.message import DecodeError, Message
from onnx import TensorProto

from models.errors import HyoidError
from models.onnx_shapes import STANDARD_DOMAINS, fix_shapes

MAX_ONNX_BYTES = 1536 * 2**20
MAX_OPERATIONS = 50_000
REFUSED_OPERATORS = {
    **dict.fromkeys(("Loop", "Scan", "SequenceMap"), "which may never finish"),
    **dict.fromkeys(("ImageDecoder", "RegexFullMatch"), "which no network for images needs"),
    **dict.fromkeys(
        ("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform",
         "RandomUniformLike"),
        "which gives another result each time",
    ),
}  # fmt: skip
ACTIVATIONS = {"Softmax": "softmax", "LogSoftmax": "log_softmax", "Sigmoid": "sigmoid"}
KEEPS_VALUES = {
    "Cast", "Concat", "Flatten", "Gather", "Identity", "Reshape", "Resize", "Slice", "Squeeze",
    "Transpose", "Unsqueeze",
}  # fmt: skip
EXPORT_AGAIN = "Export the network again, in evaluation mode and with standard operators only."

Shape = tuple[int | None, ...]
"""A size is None where the file leaves it open."""


@dataclass(frozen=True)
class OnnxModel:
    """An ONNX model that has passed the checks. Run only the `content` that `fixed` gives."""

    content: bytes = field(repr=False)
    """The whole model, with any weights that were stored beside it."""
    input_shape: Shape
    output_shapes: tuple[Shape, ...]
    gives_floats: bool
    """Whether its first output is of floating-point numbers."""
    activation: str | None
    """ "softmax", "log_softmax" or "sigmoid", if its first output has been through one."""

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            _require_size(path.stat().st_size)
            if not path.is_file():
                raise HyoidError(f"{path} is not a file. Give the .onnx file itself.")
            model = _parsed(path.read_bytes())
            _take_in_external_data(model, path.resolve().parent)
        except OSError as error:
            raise HyoidError(f"{error.filename} cannot be read: {error.strerror}.") from error
        return cls._checked(model)

    @classmethod
    def parse(cls, content: bytes) -> Self:
        """For a model inside a bundle, which may refer to no other file."""
        _require_size(len(content))
        return cls._checked(_parsed(content))

    def fixed(self, shape: Sequence[int]) -> Self:
        """The model for inputs of exactly this shape, with the size of every output known.

        Refuses a model that cannot take the shape, or would need too much memory for it.
        """
        if len(shape) != len(self.input_shape) or any(
            own not in (None, size) for own, size in zip(self.input_shape, shape, strict=True)
        ):
            raise HyoidError(
                f"The ONNX model takes {described(self.input_shape)}, not {described(shape)}."
            )
        model = _parsed(self.content)
        fix_shapes(model, _only_input(model), shape)
        return self._checked(model)

    @classmethod
    def _checked(cls, model: onnx.ModelProto) -> Self:
        _require_plain(model)
        image, content = _only_input(model), model.SerializeToString()
        try:
            onnx.checker.check_model(content)
        except (onnx.checker.ValidationError, ValueError) as error:
            fault = str(error).partition("\n")[0][:200]
            raise HyoidError(f"The ONNX model is not valid: {fault!r}. {EXPORT_AGAIN}") from error
        outputs = model.graph.output
        return cls(
            content,
            _shape(image),
            tuple(map(_shape, outputs)),
            _is_float(outputs[0]),
            ACTIVATIONS.get(_last_operator(model.graph)),
        )


def described(shape: Sequence[int | None]) -> str:
    return " x ".join("any" if size is None else str(size) for size in shape)


def _require_size(size: int) -> None:
    if size > MAX_ONNX_BYTES:
        raise HyoidError(
            f"The ONNX model is too large: it has {size // 2**20} MB, and the limit is "
            f"{MAX_ONNX_BYTES // 2**20} MB. Use a smaller network."
        )


def _parsed(content: bytes) -> onnx.ModelProto:
    try:
        model = onnx.ModelProto.FromString(content)
    except DecodeError as error:
        raise HyoidError("The file is damaged, or is not an ONNX model. Copy it again.") from error
    if not model.graph.node or not model.graph.output:
        raise HyoidError("The file holds no ONNX network. Export the network again.")
    return model


def _parts(message: Message) -> Iterator[Message]:
    """Every message inside this one, so that nothing can hide in a branch or an attribute."""
    for descriptor in message.DESCRIPTOR.fields:
        if descriptor.message_type is None:
            continue
        value = getattr(message, descriptor.name)
        if isinstance(value, Message):
            value = [value] if message.HasField(descriptor.name) else []
        for part in value:
            yield part
            yield from _parts(part)


def _require_plain(model: onnx.ModelProto) -> None:
    if model.functions or model.training_info:
        raise HyoidError(f"The ONNX model defines functions of its own. {EXPORT_AGAIN}")
    operations = 0
    for part in _parts(model):
        if isinstance(part, onnx.NodeProto):
            _require_standard(part)
            if (operations := operations + 1) > MAX_OPERATIONS:
                raise HyoidError(
                    f"The ONNX model is too large: it has over {MAX_OPERATIONS} operations."
                )
        elif isinstance(part, onnx.SparseTensorProto):
            raise HyoidError("The ONNX model has sparse weights. Export it with dense weights.")
        elif isinstance(part, TensorProto):
            if part.data_location == TensorProto.EXTERNAL or part.external_data:
                raise HyoidError("The ONNX model refers to another file. Import it again.")
            _require_size(math.prod(part.dims))


def _require_standard(node: onnx.NodeProto) -> None:
    if node.domain not in STANDARD_DOMAINS or not onnx.defs.has(str(node.op_type)):
        name = f"{node.domain}.{node.op_type}".lstrip(".")[:80]
        raise HyoidError(
            f"The ONNX model uses the operator {name!r}, which is not part of the ONNX standard. "
            f"Hyoid never loads code for a model. {EXPORT_AGAIN}"
        )
    if why := REFUSED_OPERATORS.get(node.op_type):
        raise HyoidError(f"The ONNX model uses the operator {node.op_type}, {why}. {EXPORT_AGAIN}")


def _take_in_external_data(model: onnx.ModelProto, folder: Path) -> None:
    """PyTorch's exporter puts the weights in a second file, which must be in the same folder."""
    pieces = [
        (part, *_external_piece(part, folder))
        for part in _parts(model)
        if isinstance(part, TensorProto) and part.data_location == TensorProto.EXTERNAL
    ]
    _require_size(model.ByteSize() + sum(length for *_, length in pieces))
    for tensor, path, offset, length in pieces:
        with path.open("rb") as file:
            file.seek(offset)
            tensor.raw_data = file.read(length)
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")


def _external_piece(tensor: TensorProto, folder: Path) -> tuple[Path, int, int]:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    try:
        path = (folder / location).resolve()
        if not path.is_relative_to(folder) or not path.is_file():
            raise HyoidError(
                f"The ONNX model keeps weights in {location[:200]!r}, which is not a file in its "
                "own folder. Put that file beside the model, or export the model as one file."
            )
        size, offset = path.stat().st_size, int(entries.get("offset", 0))
        length = int(entries.get("length", size - offset))
    except (ValueError, TypeError, RuntimeError) as error:
        raise HyoidError(f"The ONNX model names its weights wrongly. {EXPORT_AGAIN}") from error
    if not 0 <= offset <= offset + length <= size:
        raise HyoidError(f"{path} is shorter than the ONNX model says. Copy it again.")
    return path, offset, length


def _only_input(model: onnx.ModelProto) -> onnx.ValueInfoProto:
    weights = {tensor.name for tensor in model.graph.initializer}  # old files list them as inputs
    inputs = [each for each in model.graph.input if each.name not in weights]
    if len(inputs) != 1:
        raise HyoidError(
            f"The ONNX model has {len(inputs)} inputs. Hyoid gives a model one input, the image."
        )
    if not _is_float(inputs[0]):
        raise HyoidError("The ONNX model's input is not float32. Export it with a float32 input.")
    return inputs[0]


def _is_float(value: onnx.ValueInfoProto) -> bool:
    return value.type.tensor_type.elem_type in (TensorProto.FLOAT, TensorProto.FLOAT16)


def _shape(value: onnx.ValueInfoProto) -> Shape:
    sizes = value.type.tensor_type.shape.dim
    return tuple(each.dim_value if each.dim_value > 0 else None for each in sizes)


def _last_operator(graph: onnx.GraphProto) -> str:
    """The last one that changes the values of the first output."""
    name = graph.output[0].name
    for node in reversed(graph.node):
        if name in node.output:
            if node.op_type not in KEEPS_VALUES:
                return str(node.op_type)
            name = node.input[0]
    return ""
