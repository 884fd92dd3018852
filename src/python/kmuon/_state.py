"""A parameter's state: PyTorch's dictionary of tensors, laid out as the core borrows them."""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from . import _bridge, _core, _groups, _shards
from ._parts import Part
from ._rules import Group, Rule

TYPES = [getattr(torch, name) for name in _bridge.TYPES]  # in the order of the core's ScalarType


@dataclass
class Buffers:
    """By the core's names."""

    lent: dict[str, torch.Tensor] = field(default_factory=dict)
    # Matrix state that moves between the ranks stays in the core. These are on the meta device.
    moving: dict[str, torch.Tensor] = field(default_factory=dict)


class Buffer(NamedTuple):
    core_key: str
    shape: list[int] | None  # unless it is the weight's
    has_holder: bool  # one rank alone has it


@dataclass
class Layout:
    dtype: torch.dtype
    buffers: dict[str, Buffer]  # by their keys in the state
    is_fresh: bool = False  # what the state has counts for nothing


def checked_layout(
    state: Group, name: str, p: torch.Tensor, part: Part, group: Group, rule: Rule
) -> Layout:
    """What the rule needs. It refuses a state that cannot become that, and changes nothing."""
    what = _groups.subject(name)
    with _groups.concerning(what):
        type_number, in_core = _core.state_layout(
            rule.role,
            rule.settings(group, len(part.shape) < 2),
            TYPES.index(p.dtype),
            part.matrix_shape,
            rule.form(group, part.shape),
        )
    buffers = {}
    for core_key, (shape, has_holder) in in_core.items():
        key = rule.state_keys.get(core_key, core_key)
        buffers[key if shape is None else part.key(key)] = Buffer(core_key, shape, has_holder)
    if not rule.fills_in_state:
        steps = torch.as_tensor(state.get("step", [0] * max(part.blocks, 1)))
        if steps.numel() != max(part.blocks, 1):
            raise ValueError(
                f"{what} has the state of {steps.numel()} blocks; expected {part.blocks}"
            )
        if float(part.clock(steps)) == 0:
            return Layout(TYPES[type_number], buffers, is_fresh=True)
        found = {key for key in _own_keys(state, part) if state[key] is not None}
        found -= {"step", "master"}
        if found != (keys := buffers.keys() - {"master"}):
            raise ValueError(
                f"{what} has the state {', '.join(sorted(found))}; expected "
                f"{', '.join(sorted(keys))} under this max_precond_dim, kl, fold and split"
            )
    for key, (_, shape, _) in buffers.items():
        old, expected = state.get(key), p.shape if shape is None else torch.Size(shape)
        if old is None:
            continue
        if not torch.is_tensor(old) or old.is_meta or old.layout != torch.strided:
            raise TypeError(f"the {key} of {what} is not a dense tensor with values")
        if old.shape != expected:
            raise ValueError(f"the {key} of {what} is {old.shape}; expected {expected}")
    return Layout(TYPES[type_number], buffers)


def place(state: Group, p: torch.Tensor, layout: Layout) -> None:
    """Collective. Gives the state that stays on this rank the placements that the core needs."""
    for key, (_, shape, has_holder) in layout.buffers.items():
        if (old := state.get(key)) is not None and not has_holder and not layout.is_fresh:
            state[key] = _shards.placed_as(p, old) if shape is None else _shards.whole(old)


def settle(
    state: Group, p: torch.Tensor, part: Part, rule: Rule, layout: Layout, on_several_ranks: bool
) -> Buffers:
    """Gives the state the rule's keys, each with the right type and layout. New ones are zeros."""
    dtype = layout.dtype
    for key in _own_keys(state, part) if layout.is_fresh else ():
        del state[key]
    if "master" not in layout.buffers:
        state.pop("master", None)
    if rule.counts_steps:
        counts = torch.zeros(
            (part.blocks,) if part.blocks else (), dtype=torch.float32, device="cpu"
        )
        state["step"] = counts.copy_(torch.as_tensor(state.get("step", 0)).squeeze())

    buffers = Buffers()
    for key, (core_key, shape, has_holder) in layout.buffers.items():
        old = state.get(key)
        if shape is None:
            state[key] = _like_weight(p, dtype, old)
            buffers.lent[core_key] = part.view(state[key])
        elif has_holder and on_several_ranks:
            buffers.moving[core_key] = torch.empty(shape, dtype=dtype.to_real(), device="meta")
        else:
            own = torch.zeros(shape) if old is None else _shards.whole(old)
            state[key] = buffers.lent[core_key] = own.to(p.device, dtype.to_real()).contiguous()
    return buffers


def _own_keys(state: Group, part: Part) -> list[str]:
    return [key for key in state if key.startswith(part.key(""))]


def _like_weight(p: torch.Tensor, dtype: torch.dtype, old: torch.Tensor | None) -> torch.Tensor:
    if old is not None:
        own, model = _shards.local(old), torch.empty_like(_shards.local(p), device="meta")
        if (own.stride(), own.dtype, own.device) == (model.stride(), dtype, p.device):
            return old
    fresh = torch.zeros_like(p, dtype=dtype)
    if old is not None:
        _shards.local(fresh).copy_(_shards.local(old))
    return fresh
