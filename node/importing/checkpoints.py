"""Reads the tensors of a PyTorch checkpoint, and runs none of its code."""

import pickle
import pickletools
import re
import resource
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil
import torch

from models.errors import HyoidError

MAX_CHECKPOINT_BYTES = 4 * 2**30
"""nnU-Net's largest residual network takes about 1.2 GiB with its optimiser's state."""
MAX_PICKLE_BYTES = 16 * 2**20
MAX_RECORDS = 50_000
MAX_RATIO = 20
"""PyTorch does not compress, and weights that were zipped again shrink very little."""
SPARE_BYTES = 512 * 2**20

NUMPY_NAMES = (
    *(
        f"numpy.{core}.multiarray.{name}"
        for core in ("core", "_core")
        for name in ("scalar", "_reconstruct")
    ),
    "numpy.dtype",
    "numpy.ndarray",
)
"""nnU-Net saves its training log as NumPy values."""
DATA_NAMES = re.compile(
    r"collections\.OrderedDict|_codecs\.encode|(__builtin__|builtins)\.set|torch\.(Size|device)"
    r"|torch\._utils\._rebuild_(tensor_v2|parameter)"
    r"|torch\.(Float|Double|Half|BFloat16|Long|Int|Short|Char|Byte|Bool)Storage"
    r"|torch\.(b?float|u?int)\d+"
)
SAVE_AGAIN = (
    "Ask its author for the weights alone, as `torch.save(model.state_dict(), ...)` writes."
)


class _Unread:
    """Stands in for NumPy's values. They are not needed, and its arrays can hold any object."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


def read_checkpoint(path: Path) -> Mapping[Any, Any]:
    """The saved dictionary, with its tensors on the CPU. Take them out with `tensors_in`."""
    try:
        size = _inspect(path)
        stand_ins: list[Any] = [(_Unread, name) for name in NUMPY_NAMES]
        with _memory_limit(size + SPARE_BYTES), torch.serialization.safe_globals(stand_ins):
            saved = torch.load(path, map_location="cpu", weights_only=True)
    except HyoidError:
        raise
    except OSError as error:
        raise HyoidError(f"{path} cannot be read: {error.strerror}.") from error
    except MemoryError as error:
        raise HyoidError(
            f"{path} needs more memory than its size explains. {SAVE_AGAIN}"
        ) from error
    except Exception as error:  # a damaged pickle can raise an error of any class
        raise HyoidError(f"{path} is damaged, or holds more than weights. {SAVE_AGAIN}") from error
    if not isinstance(saved, Mapping):
        raise HyoidError(f"{path} does not hold named weights. {SAVE_AGAIN}")
    return saved


def tensors_in(state: object, path: Path) -> dict[str, torch.Tensor]:
    """A state dictionary, without the prefixes that `torch.compile` and `DataParallel` add."""
    if not isinstance(state, Mapping) or not state:
        raise HyoidError(f"{path} holds no weights. {SAVE_AGAIN}")
    claimed = 0
    for name, value in state.items():
        if not isinstance(name, str) or not isinstance(value, torch.Tensor):
            raise HyoidError(f"{path} has something other than tensors among its weights.")
        # With a stride of 0, one stored number can claim to be a tensor of any size.
        claimed += value.numel() * value.element_size()
        if claimed > MAX_CHECKPOINT_BYTES:
            raise HyoidError(f"The weights in {path} claim to be {_over(MAX_CHECKPOINT_BYTES)}.")
    tensors = {name.replace("_orig_mod.", ""): value.detach() for name, value in state.items()}
    if all(name.startswith("module.") for name in tensors):
        return {name.removeprefix("module."): value for name, value in tensors.items()}
    return tensors


def _inspect(path: Path) -> int:
    """Refuses what must not be loaded. Gives the size of the contents."""
    if (size := path.stat().st_size) > MAX_CHECKPOINT_BYTES:
        raise HyoidError(f"{path} is {_over(MAX_CHECKPOINT_BYTES)}.")
    if not path.is_file():
        raise HyoidError(f"{path} is not a file.")
    with path.open("rb") as file:
        start = file.read(2**16)
    if not start.startswith(b"PK\x03\x04"):
        if start.startswith(pickle.PROTO):
            _require_only_data(start, path)
        raise HyoidError(f"{path} is not a checkpoint of PyTorch 1.6 or later. {SAVE_AGAIN}")
    with zipfile.ZipFile(path) as archive:
        records = archive.infolist()
        names = [each.filename.partition("/")[2].lower() for each in records]
        if "constants.pkl" in names:
            raise HyoidError(f"{path} is a TorchScript archive, which holds code. {SAVE_AGAIN}")
        unpacked = sum(each.file_size for each in records)
        most = min(MAX_CHECKPOINT_BYTES, max(MAX_RATIO * size, MAX_PICKLE_BYTES))
        if unpacked > most or len(records) > MAX_RECORDS:
            raise HyoidError(f"{path} would unpack to far more than a checkpoint of its size.")
        if names.count("data.pkl") != 1:
            raise HyoidError(f"{path} is a zip file, but not a PyTorch checkpoint.")
        index = records[names.index("data.pkl")]
        if index.file_size > MAX_PICKLE_BYTES:
            raise HyoidError(f"The index of {path} is {_over(MAX_PICKLE_BYTES)}. {SAVE_AGAIN}")
        with archive.open(index) as file:
            _require_only_data(file.read(MAX_PICKLE_BYTES), path)
    return unpacked


def _require_only_data(pickled: bytes, path: Path) -> None:
    """Reads the instructions without following them. This allows less than PyTorch itself does."""
    texts = ["", ""]
    for instruction, argument, _ in pickletools.genops(pickled):
        if instruction.name in ("GLOBAL", "INST", "STACK_GLOBAL"):
            name = str(argument).replace(" ", ".") if argument else ".".join(texts)
            if name not in NUMPY_NAMES and not DATA_NAMES.fullmatch(name):
                raise HyoidError(
                    f"{path} would run code when it is loaded: it calls {name[:80]!r}. {SAVE_AGAIN}"
                )
        elif isinstance(argument, str):
            texts = [texts[1], argument]


@contextmanager
def _memory_limit(more_bytes: int) -> Iterator[None]:
    """A few harmless instructions, repeated, can still ask for any amount of memory."""
    before = soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    wanted = psutil.Process().memory_info().vms + more_bytes
    limit = wanted if soft == resource.RLIM_INFINITY else min(wanted, soft)
    resource.setrlimit(resource.RLIMIT_AS, (limit, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def _over(limit: int) -> str:
    return f"larger than the limit of {limit // 2**20:,} MiB"
