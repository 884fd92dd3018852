"""Finds the modules that make a model's outputs."""

import re
from collections.abc import Iterator

from torch import nn

from . import _e3nn
from ._layers import CONVOLUTIONS, words

_HEAD_WORDS = {"head", "heads", "classifier", "logits"}
# Detectors that refine their boxes in each layer keep these heads inside the base model.
_OF_A_DETECTOR = re.compile(r"(class|score|box)_(embed|head)$")
_HEADLESS = (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerDecoderLayer)


def find_heads(model: nn.Module) -> list[nn.Module]:
    """A library's models tell their own. Around those, names and the order of the layers do."""
    told = {head: None for module in model.modules() for head in _told_by(module)}
    named = list(_named_heads(model))
    parts = list(_parts(model))
    last = _last_layer(parts)
    if last is None:
        return [*told, *named]
    # It may lead into a model with a head, lie in a repeated block, or have a declared rival.
    is_hidden = any(m in told for part in parts[parts.index(last) + 1 :] for m in part.modules())
    is_hidden |= any(last in block.modules() for block in _repeated_blocks(model))
    is_hidden |= any(part in told for part in parts)
    return [*told, *named] if is_hidden else [*told, *named, last]


def _is_pretrained(module: nn.Module) -> bool:
    """Of Hugging Face. Its type is asked, since wrappers pass attributes on."""
    return hasattr(type(module), "base_model_prefix")


def _is_timm(module: nn.Module) -> bool:
    return hasattr(type(module), "get_classifier") or "feature_info" in vars(module)


def _told_by(module: nn.Module) -> Iterator[nn.Module]:
    for getter in ("get_output_embeddings", "get_classifier"):
        found = getattr(module, getter)() if hasattr(module, getter) else None
        several = found if isinstance(found, tuple | list) else [found]
        yield from (head for head in several if isinstance(head, nn.Module))
    if _is_pretrained(module):
        for child in _beside_base_model(module):
            yield from _without_transformers(child)
        yield from (inner for name, inner in module.named_modules() if _OF_A_DETECTOR.search(name))
    elif _is_timm(module):
        for name, child in module.named_children():
            if "aux" in words(name):
                yield from _ends(child)


def _beside_base_model(model: nn.Module) -> list[nn.Module]:
    """Hugging Face's own models for a task say so in their names."""
    kind, children, base = type(model), list(model.children()), model.base_model
    is_theirs = kind.__module__.startswith("transformers.")
    if is_theirs and not {"for", "head", "heads"} & {*words(kind.__name__)}:
        return []
    bodies = [c for c in children if c is base or any(map(_is_pretrained, c.modules()))]
    if base is not model:
        return [child for child in children if child not in bodies]
    if bodies:  # it is put together from several models
        return children[children.index(bodies[-1]) + 1 :]
    linear: list[nn.Module] = [child for child in children if isinstance(child, nn.Linear)]
    return linear[-1:]


def _without_transformers(head: nn.Module) -> Iterator[nn.Module]:
    """Blocks with attention, as in a masked autoencoder's decoder, are hidden layers."""
    if not any("attention" in words(type(module).__name__) for module in head.modules()):
        yield head
    elif not isinstance(head, nn.ModuleList):
        for child in head.children():
            yield from _without_transformers(child)


def _is_whole(module: nn.Module) -> bool:
    """Nothing inside it is a head, unless it says so. PEFT's layers hold their adapters."""
    is_known = _is_pretrained(module) or _is_timm(module) or isinstance(module, _HEADLESS)
    return is_known or isinstance(module, nn.Linear) or "base_layer" in module._modules


def _parts(module: nn.Module) -> Iterator[nn.Module]:
    """The modules that have weights, in the order in which they were added."""
    if _is_whole(module) or isinstance(module, CONVOLUTIONS):
        yield module
        return
    if list(module.parameters(recurse=False)):
        yield module
    for child in module.children():
        yield from _parts(child)


def _last_layer(parts: list[nn.Module]) -> nn.Module | None:
    """A convolution that ends several layers and narrows, or else the last linear layer."""
    layers = [part._modules.get("base_layer", part) for part in parts]
    if len(layers) > 1 and isinstance(end := layers[-1], CONVOLUTIONS):
        if end.out_channels < end.in_channels:
            return parts[-1]
    if layers and _e3nn.kind_of(layers[-1]) == "_Layer":  # a FullyConnectedNet at the very end
        return parts[-1]
    linear = [part for part, layer in zip(parts, layers, strict=True) if _is_linear(layer)]
    return linear[-1] if linear else None


def _is_linear(layer: object) -> bool:
    """A FullyConnectedNet is left out, as it mostly makes the weights of a tensor product."""
    return isinstance(layer, nn.Linear) or _e3nn.kind_of(layer) in ("Linear", "TensorProduct")


def _ends(head: nn.Module) -> list[nn.Module]:
    """The last layer of a head, or of each in a container of heads."""
    if isinstance(head, nn.ModuleList | nn.ModuleDict):
        return [end for one in head.children() for end in _ends(one)]
    layers = [
        p
        for p in _parts(head)
        if _is_linear(p) or any(weight.ndim > 1 for weight in p.parameters())
    ]
    return [end for end in layers[-1:] if not (_is_pretrained(end) or isinstance(end, _HEADLESS))]


def _named_heads(module: nn.Module) -> Iterator[nn.Module]:
    """Numbered blocks are passed over, since the heads in those are an attention's."""
    for name, child in () if _is_whole(module) else module.named_children():
        if _HEAD_WORDS & {*words(name)[:1], *words(name)[-1:]}:
            yield from _ends(child)
        elif not name.isdigit():
            yield from _named_heads(child)


def _repeated_blocks(model: nn.Module) -> Iterator[nn.Module]:
    """Those that hold a norm, and are built like the one before them."""
    for module in model.modules():
        blocks = (
            list(module.children()) if isinstance(module, nn.ModuleList | nn.Sequential) else []
        )
        shapes = [[(name, p.shape) for name, p in one.named_parameters()] for one in blocks[-2:]]
        if len(shapes) == 2 and shapes[0] == shapes[1]:
            if any("Norm" in type(inner).__name__ for inner in blocks[-1].modules()):
                yield blocks[-1]
