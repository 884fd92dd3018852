"""Turns Python's arrays and arguments into what the core takes."""

import contextlib
import json
import math
import operator
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from . import _core, _fork

Form = tuple[str, bool, int, list[int], list[int], list[int], int]
Context = tuple[int, int, int | None]
Axes = int | Sequence[int]
Blocks = Sequence[tuple[int, Sequence[int]]]

# PyTorch calls AMD's GPUs "cuda" as well.
DEVICES = ("cpu", "cuda") if _core.backend in ("Cuda", "HIP") else ("cpu",)
TYPES = ("bfloat16", "float16", "float32", "float64", "complex64", "complex128")
PLAIN = {bool, int, float, str, type(None)}
LIBRARIES = ("kmuon", "torch")


def is_tensor(x: object) -> bool:
    return "torch" in sys.modules and isinstance(x, sys.modules["torch"].Tensor)


def context(device: Any = None) -> Context:
    """PyTorch's threads, GPU and stream for a device. Without PyTorch, Kokkos picks the threads."""
    torch = sys.modules.get("torch")
    threads = (torch.get_num_threads() if torch else 0) if _fork.may_use_threads else 1
    if torch is None:
        return threads, 0, None
    if not is_gpu(device):
        return threads, torch.cuda.current_device() if torch.cuda.is_initialized() else 0, None
    return threads, device.index, torch.cuda.current_stream(device).cuda_stream


def is_gpu(device: Any) -> bool:
    return getattr(device, "type", "cpu") != "cpu"


def current(device: Any) -> contextlib.AbstractContextManager[object]:
    """Kokkos makes its GPU the current one. This makes it the caller's again afterwards."""
    guard: contextlib.AbstractContextManager[object] = contextlib.nullcontext()
    return sys.modules["torch"].cuda.device(device) if is_gpu(device) else guard


def allocator(device: Any) -> Callable[[int], object] | None:
    """PyTorch's, whose cache has usually taken all of a GPU's memory. NumPy's arrays need none."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(device, torch.device):
        return None

    def allocate(size: int) -> object:
        try:
            return torch.UntypedStorage(size, device=device)
        except RuntimeError as error:  # a CPU's allocator has no class for this
            if is_gpu(device) and not isinstance(error, torch.OutOfMemoryError):
                raise
            return None

    return allocate


def check_tensor(x: Any, what: str) -> None:
    torch = sys.modules["torch"]
    if x.device.type == "cuda" and "cuda" not in DEVICES:
        vendor = "HIP" if torch.version.hip else "CUDA"
        raise ValueError(
            f"{what} is on the device {x.device}, but this kmuon was built for CPUs alone; "
            f'install it again by the recipe "Python on {vendor}" in its docs/gpus.md'
        )
    if x.device.type not in DEVICES:
        raise ValueError(
            f"{what} is on the device {x.device}, but this kmuon was built for "
            f"{_core.backend} and takes tensors on {' or '.join(DEVICES)}"
        )
    if x.layout != torch.strided:
        raise ValueError(f"{what} is {x.layout}; kmuon does not support sparse tensors")
    if x.is_neg():
        raise ValueError(f"{what} is a lazily negated view; call resolve_neg() on it")
    if x.is_conj():
        raise ValueError(f"{what} is a lazily conjugated view; call resolve_conj() on it")
    if type(x).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise TypeError(f"{what} is a {type(x).__name__}; expected a plain tensor")
    if str(x.dtype).removeprefix("torch.") not in TYPES:
        raise TypeError(f"{what} is {x.dtype}; expected one of {', '.join(TYPES)}")


def readable(x: Any) -> Any:
    """A copy only of what the core cannot read where it lies."""
    if isinstance(x, np.ndarray) and not is_addressable(x):
        return x.astype(x.dtype.newbyteorder("="))
    return x.resolve_conj().resolve_neg() if is_tensor(x) else x


def empty_like(x: Any) -> Any:
    return (sys.modules["torch"] if is_tensor(x) else np).empty_like(x)


def lent(x: Any, what: str) -> object:
    """The same memory."""
    if is_tensor(x):
        check_tensor(x, what)
        return sys.modules["torch"].utils.dlpack.to_dlpack(x.detach())
    if not isinstance(x, np.ndarray):
        raise TypeError(f"{what} is a {type(x).__name__}; expected a NumPy array or a tensor")
    if x.dtype not in (np.float16, np.float32, np.float64, np.complex64, np.complex128):
        raise TypeError(f"{what} is {x.dtype}; expected one of {', '.join(TYPES[1:])}")
    if not is_addressable(x):
        raise ValueError(f"{what} is unaligned, or has a negative stride")
    return x


def is_addressable(x: np.ndarray[Any, Any]) -> bool:
    whole = all(stride >= 0 and stride % max(x.itemsize, 1) == 0 for stride in x.strides)
    return x.dtype.isnative and x.flags.aligned and whole


def plain(value: Any) -> Any:
    """Lists, numbers and names of any library as Python's own, which `torch.load` accepts.

    Tensors stay as they are, because a scheduler may write to a rate in place.
    """
    kind = type(value)
    if kind in PLAIN:
        return value
    if kind in (list, tuple):
        return kind(map(plain, value))
    if is_tensor(value):
        return value
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, str):
        return str.__str__(value)  # of an enumeration's member, its value
    for number in (int, float):
        if isinstance(value, number):
            return number(value)
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, bytes):
        return (tuple if isinstance(value, tuple) else list)(map(plain, value))
    return value


def _listed(value: Any) -> Any:
    """An integer of any library, or a sequence of them, as an int or a list."""
    if type(value) not in (int, list, tuple):
        value = value.tolist() if hasattr(value, "tolist") else plain(value)
    if type(value) in (list, tuple):
        return list(map(operator.index, value))
    return operator.index(value)


def _axes(value: Any, ndim: int) -> list[int]:
    if type(value) is tuple and not value:  # the default, which each step reads
        return []
    given = _listed(value)
    all_given = given if isinstance(given, list) else [given]
    return [axis + ndim if -ndim <= axis < 0 else axis for axis in all_given]


def form(keys: Mapping[str, Any], default_fold: str, ndim: int) -> Form:
    """A negative axis counts from the end. Without a fold, it is the axes or else the default."""
    outputs, inputs = _axes(keys["output_axes"], ndim), _axes(keys["input_axes"], ndim)
    fold = keys["fold"]
    if fold is None:
        fold = "none" if outputs or inputs else default_fold
    split = _listed(keys["split"])
    count, sizes = (1, split) if isinstance(split, list) else (split, [])
    repeats = operator.index(keys["split_repeats"])
    return fold, bool(keys["transposed"]), count, sizes, outputs, inputs, repeats


def _tensor_as_list(value: Any) -> Any:
    if not is_tensor(value):
        raise TypeError(f"a setting is a {type(value).__name__}; expected a number or a name")
    return value.tolist()


_ENCODER = json.JSONEncoder(default=_tensor_as_list)


def as_json(settings: Mapping[str, Any]) -> str:
    values = {name: v if type(v) in PLAIN else plain(v) for name, v in settings.items()}
    for name, value in values.items():
        if type(value) is float and not math.isfinite(value):
            raise ValueError(f"{name} is {value}; expected a finite number")
    return _ENCODER.encode(values)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """At the caller's line, and each time: `warnings.warn` shows equal warnings only once."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in LIBRARIES:
        frame = frame.f_back
    module = frame.f_globals.get("__name__", "<string>")
    warnings.warn_explicit(message, category, frame.f_code.co_filename, frame.f_lineno, module)
