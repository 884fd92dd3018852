"""e3nn's layers. They are known by the names of their classes, so that kmuon need not import it."""

import math
from typing import Any

from ._rules import Group


def kind_of(module: object) -> str | None:
    """The class of e3nn's that it is or derives from, of those that have weights."""
    theirs = {kind.__name__ for kind in type(module).__mro__ if kind.__module__.startswith("e3nn.")}
    return next(iter(theirs & {"Linear", "TensorProduct", "_Layer"}), None)


def route(layer: Any, shape: tuple[int, ...]) -> Group | str:
    """Of its `weight`. Each matrix has its outputs on the last axis."""
    kind = kind_of(layer)
    if kind == "_Layer":  # of a FullyConnectedNet
        paths = [shape]
    elif len(shape) > 1:
        return "a map for each pair of channels"
    elif kind == "Linear":
        paths = [path.path_shape for path in layer.instructions if path.i_in >= 0]  # not a bias
    else:
        weighted = [path for path in layer.instructions if path.has_weight]
        if any(path.connection_mode != "uvw" for path in weighted):
            return "a tensor product that is not fully connected"
        paths = [path.path_shape for path in weighted]
    blocks, offset = [], 0
    for *inputs, outputs in filter(math.prod, paths):
        blocks.append((offset, (math.prod(inputs), outputs)))
        offset += math.prod(inputs) * outputs
    if all(1 in sides for _, sides in blocks):
        return "a vector" if len(blocks) <= 1 else "only vectors"
    return {"transposed": True} | ({} if kind == "_Layer" else {"blocks": tuple(blocks)})
