"""A parameter's state: PyTorch's dictionary of tensors, laid out as the core borrows them."""

from dataclasses import dataclass, field

import torch

from . import _bridge, _core, _groups, _shards
from ._rules import Group, Rule

TYPES = [getattr(torch, name) for name in _bridge.TYPES]  # in the order of the core's ScalarType


@dataclass
class Buffers:
    """By the core's names."""

    lent: dict[str, torch.Tensor] = field(default_factory=dict)
    # Matrix state that moves between the ranks stays in the core. These are on the meta device.
    moving: dict[str, torch.Tensor] = field(default_factory=dict)


def settle(
    state: Group, name: str, p: torch.Tensor, group: Group, rule: Rule, on_several_ranks: bool
) -> Buffers:
    """Gives the state the rule's keys, each with the right type and layout. New ones are zeros."""
    type_number, layout = _core.state_layout(
        rule.role,
        rule.settings(group, p.ndim < 2),
        TYPES.index(p.dtype),
        matrix_shape(p),
        rule.form(group, p.shape),
    )
    dtype = TYPES[type_number]
    if "master" not in layout:
        state.pop("master", None)
    if rule.counts_steps:
        _settle_clock(state, name, rule, layout.keys() - {"master"})

    buffers = Buffers()
    for core_key, (shape, has_holder) in layout.items():
        key = rule.state_keys.get(core_key, core_key)
        old, expected = state.get(key), p.shape if shape is None else torch.Size(shape)
        if old is not None and old.shape != expected:
            raise ValueError(
                f"the {key} of {_groups.subject(name)} is {old.shape}; expected {expected}"
            )
        if shape is None:
            state[key] = _like_weight(p, dtype, old)
            buffers.lent[core_key] = torch.atleast_2d(_shards.local(state[key]).detach())
        elif has_holder and on_several_ranks:
            buffers.moving[core_key] = torch.empty(shape, dtype=dtype.to_real(), device="meta")
        else:
            own = torch.zeros(shape) if old is None else _shards.whole(old)
            state[key] = buffers.lent[core_key] = own.to(p.device, dtype.to_real()).contiguous()
    return buffers


def matrix_shape(p: torch.Tensor) -> tuple[int, ...]:
    """The core sees a vector as a matrix of one row."""
    return (1,) * (2 - p.ndim) + tuple(p.shape)


def _settle_clock(state: Group, name: str, rule: Rule, keys: set[str]) -> None:
    clock = float(state.get("step", 0))
    found = {key for key, value in state.items() if value is not None} - {"step", "master"}
    if not rule.fills_in_state and clock == 0:
        state.clear()
    elif not rule.fills_in_state and found != keys:
        raise ValueError(
            f"{_groups.subject(name)} has the state {', '.join(sorted(found))}; expected "
            f"{', '.join(sorted(keys))} under this max_precond_dim, fold and split"
        )
    state["step"] = torch.tensor(clock, dtype=torch.float32, device="cpu")


def _like_weight(p: torch.Tensor, dtype: torch.dtype, old: torch.Tensor | None) -> torch.Tensor:
    if old is not None:
        old = _shards.placed_as(p, old)
        own, model = _shards.local(old), torch.empty_like(_shards.local(p), device="meta")
        if (own.stride(), own.dtype, own.device) == (model.stride(), dtype, p.device):
            return old
    fresh = torch.zeros_like(p, dtype=dtype)
    if old is not None:
        _shards.local(fresh).copy_(_shards.local(old))
    return fresh
