"""Tells from the module that owns a tensor whether it is a linear map, and how that is laid out."""

import math
import re
from collections.abc import Iterator, Sequence

from torch import nn

from . import _e3nn
from ._rules import Group

# The keys of a Muon group that make matrices of the tensor, or else why it is left to AdamW.
Route = Group | str

PLAIN: Group = {}
TRANSPOSED: Group = {"transposed": True}
STACKED: Group = {"fold": "stack"}

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_TRANSPOSED_CONVOLUTIONS = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
_WITH_OUTPUTS_FIRST = (nn.Linear, nn.MultiheadAttention, nn.RNNBase, nn.RNNCellBase)

_UNKNOWN = "not known to be a linear map"
_IN, _OUT = {"in", "input"}, {"o", "out", "output"}
# The usual names of the two halves of an MLP, and of the width that it reads and writes.
_UP, _DOWN = {"up", "gate", "w1", "w3", "fc1", *_IN}, {"down", "w2", "fc2", *_OUT}
_WIDTHS = ("d_model", "dim", "embed_dim", "n_embd", "hidden_size", "hidden_dim")


def words(name: str) -> list[str]:
    """Of a name in snake case or in camel case."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z0-9]+|[A-Z]+(?![a-z])", name)]


def routes(module: nn.Module, *parents: nn.Module) -> Iterator[tuple[nn.Parameter, Route]]:
    """Of every parameter. One that is tied comes once for each owner."""
    for name, p in _own_parameters(module):
        yield p, _route(name, tuple(p.shape), module, parents)
    for child in module.children():
        if not isinstance(child, nn.ParameterList | nn.ParameterDict):
            yield from routes(child, module, *parents)


def _own_parameters(module: nn.Module) -> Iterator[tuple[str, nn.Parameter]]:
    """By the names that they would have without weight norm, pruning or a parametrization."""
    if not isinstance(module, nn.utils.parametrize.ParametrizationList):
        for name, p in module.named_parameters(recurse=False):
            yield re.sub(r"(?<=weight)_(v|orig)$", "", name), p
    for name, child in module.named_children():
        if name == "parametrizations":
            for original, steps in child.named_children():
                yield from ((original, p) for p in steps.parameters(recurse=False))
        elif isinstance(child, nn.ParameterList | nn.ParameterDict):
            yield from ((name, p) for p in child.parameters())


def _route(
    name: str, shape: tuple[int, ...], owner: nn.Module, parents: Sequence[nn.Module]
) -> Route:
    kind = words(type(owner).__name__)
    if name == "weight" and _e3nn.kind_of(owner):
        return _e3nn.route(owner, shape)
    if sum(side > 1 for side in shape) < 2 or 0 in shape:
        return "a vector"
    if {"bias", "biases"} & {*words(name)}:
        return "a bias"
    if isinstance(owner, nn.Embedding | nn.EmbeddingBag) or "embed" in name.lower():
        return "an embedding"
    if hasattr(owner, "normalized_shape") or "norm" in kind[-2:]:
        return "a norm's scale"
    if name == "weight" and isinstance(owner, CONVOLUTIONS + _TRANSPOSED_CONVOLUTIONS):
        return _convolution(shape, owner)
    if "weight" in name and len(shape) == 2 and isinstance(owner, _WITH_OUTPUTS_FIRST):
        return PLAIN
    if name == "weight" and isinstance(owner, nn.Bilinear):  # a linear map of the outer product
        return PLAIN if shape[0] > 1 else "one output"
    if type(owner).__name__ == "Conv1D" and len(shape) == 2:  # Hugging Face's linear layer
        return TRANSPOSED
    if name == "weight" and {"embed", "embedding", "embeddings"} & {*kind}:
        return "an embedding"
    if hasattr(owner, "kernel_size") and name == "weight" and len(shape) > 2:
        return PLAIN if _is_transposed(name, shape[:2], owner) is False else _UNKNOWN
    if len(shape) == 2:
        return _matrix(name, shape, owner)
    if len(shape) == 3 and min(shape) > 1:
        # An attention's projection may be stored as [width, heads, a head's size].
        if shape[0] == math.prod(shape[1:]) and {*shape[1:]} <= _sizes(owner, {"head", "heads"}):
            return PLAIN if _OUT & {*words(name)} else TRANSPOSED
        return _stack(name, shape, owner, parents)
    return _UNKNOWN


def _convolution(shape: tuple[int, ...], owner: nn.modules.conv._ConvNd) -> Route:
    if 1 < owner.groups == owner.in_channels:
        return "a depthwise kernel"
    if owner.out_channels == 1:
        return "one output"
    if not owner.transposed:
        return PLAIN
    # The weights are [inputs, outputs, taps]. Without overlap, each tap makes outputs of its own.
    # Otherwise an output sums over taps, as that of a plain convolution does.
    if all(taps <= stride for taps, stride in zip(owner.kernel_size, owner.stride, strict=True)):
        return TRANSPOSED
    inputs = (0, *range(2, len(shape)))
    return {"fold": "none", "transposed": False, "output_axes": (1,), "input_axes": inputs}


def _integers(module: nn.Module) -> dict[str, int]:
    """The attributes of the module and of its configuration that may be sizes."""
    both = getattr(vars(module).get("config"), "__dict__", {}) | vars(module)
    return {name: n for name, n in both.items() if type(n) is int}


def _sizes(owner: nn.Module, called: set[str]) -> set[int]:
    return {n for name, n in _integers(owner).items() if called & {*words(name)}}


def _is_transposed(name: str, sides: Sequence[int], owner: nn.Module) -> bool | None:
    """By the inputs and outputs that the module declares, or else by the length of its bias."""
    inputs, outputs = _sizes(owner, _IN), _sizes(owner, _OUT)
    bias = getattr(owner, "bias", None)
    if not (inputs and outputs) and name == "weight" and isinstance(bias, nn.Parameter):
        inputs, outputs = {*sides}, {*bias.shape[-1:]}
    for transposed, (rows, columns) in ((False, (outputs, inputs)), (True, (inputs, outputs))):
        if sides[0] in rows and sides[1] in columns:
            return transposed
    return None


def _matrix(name: str, shape: tuple[int, ...], owner: nn.Module) -> Route:
    if not re.search(r"weight|proj|kernel|^w\w?$|^w_", name.lower()):
        return _UNKNOWN
    transposed = _is_transposed(name, shape, owner)
    if transposed is not None:
        return TRANSPOSED if transposed else PLAIN
    is_router = name == "weight" and shape[0] in _sizes(owner, {"experts"})
    return PLAIN if is_router or shape[0] == shape[1] else "inputs and outputs not told apart"


def _stack(
    name: str, shape: tuple[int, ...], owner: nn.Module, parents: Sequence[nn.Module]
) -> Route:
    """A matrix for each expert, head or block."""
    transposed = getattr(owner, "is_transposed", None)  # Hugging Face's experts say it
    if transposed is None:
        transposed = _is_transposed(name, shape[1:], owner)
    if transposed is None and (_UP | _DOWN) & {*words(name)}:
        transposed = _is_mlp_transposed(shape[0], owner, parents)
    if transposed is None:
        is_square = shape[1] == shape[2] and re.search("weight|proj|expert", name)
        return STACKED if is_square else _UNKNOWN
    return STACKED | TRANSPOSED if transposed else STACKED


def _is_mlp_transposed(count: int, owner: nn.Module, parents: Sequence[nn.Module]) -> bool | None:
    """The first half reads the model's width, as a router does, and the second half writes it."""
    nearby = [owner, *parents[:1]]
    routers = [m for near in nearby for m in near.children() if isinstance(m, nn.Linear)]
    widths = [router.in_features for router in routers if router.out_features == count]
    widths += [sizes[name] for sizes in map(_integers, nearby) for name in _WIDTHS if name in sizes]
    votes = set()
    for name, p in _own_parameters(owner):
        said = {*words(name)}
        if widths and p.ndim == 3 and p.shape[1:].count(widths[0]) == 1 and said & (_UP | _DOWN):
            votes.add((p.shape[1] == widths[0]) != bool(said & _DOWN))
    return votes.pop() if len(votes) == 1 else None
