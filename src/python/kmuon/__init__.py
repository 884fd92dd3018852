"""Newton–Schulz orthogonalization of NumPy arrays and PyTorch tensors.

The optimizer is `kmuon.torch.Muon`.
"""

import importlib
import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import numpy as np

from . import _bridge, _core
from ._core import Error

__all__ = ["Choice", "Error", "choice", "orthogonalize"]
__version__ = _core.version

Array = TypeVar("Array")


@dataclass(frozen=True)
class Choice:
    engine: str
    details: str
    precision: str
    algorithm: str
    steps: int
    runs: list[int]
    may_deflate: bool = False


def choice(
    rows: int, cols: int, *, on_gpu: bool = False, is_complex: bool = False, **options: Any
) -> Choice:
    """What these options come to for one matrix on this machine."""
    return Choice(
        **json.loads(_core.choose(rows, cols, _bridge.as_json(options), on_gpu, is_complex))
    )


def orthogonalize(
    x: Array,
    out: Array | None = None,
    *,
    fold: str | None = None,
    transposed: bool = False,
    split: int | Sequence[int] = 1,
    split_repeats: int = 1,
    output_axes: _bridge.Axes = (),
    input_axes: _bridge.Axes = (),
    **options: Any,
) -> Array:
    """Orthogonalizes a matrix, or each of a stack, where it lies. Autograd does not follow it.

    The fold is "stack", unless `output_axes` and `input_axes` say which axes make a matrix.
    `out` may be `x` itself, or have any other layout and precision. The options are
    `schedule` (a name, or rows of a, b, c), `steps`, `eps`, `precision`, `algorithm`, `runs`,
    `engine`, `tolerance`, `scaling` and `deflation`.
    """
    source: Any = x
    if isinstance(source, np.ndarray) and not _bridge.is_addressable(source):
        source = source.astype(source.dtype.newbyteorder("="))
    elif _bridge.is_tensor(source):
        source = source.resolve_conj().resolve_neg()
    given = _bridge.lent(source, "the input")
    if out is None:
        out = (sys.modules["torch"] if _bridge.is_tensor(x) else np).empty_like(source)
    elif isinstance(out, np.ndarray) and not out.flags.writeable:
        raise ValueError("out is read-only")
    keys = dict(
        fold=fold,
        transposed=transposed,
        split=split,
        split_repeats=split_repeats,
        output_axes=output_axes,
        input_axes=input_axes,
    )
    form = _bridge.form(keys, "stack", source.ndim)
    text = _bridge.as_json(options)
    done = _core.orthogonalize(given, _bridge.lent(out, "out"), form, text, _bridge.threads())
    if _bridge.is_tensor(out):
        sys.modules["torch"].autograd.graph.increment_version(out)
    steps = json.loads(done)["steps"]
    if options.get("tolerance") is not None and steps == (options.get("steps") or 99):
        _bridge.warn(f"it stopped at {steps} steps, and not at the tolerance", RuntimeWarning)
    return cast(Array, out)


def __getattr__(name: str) -> Any:
    if name == "torch":  # only on request, as PyTorch may be absent
        return importlib.import_module(".torch", __name__)
    raise AttributeError(f"module 'kmuon' has no attribute {name!r}")
