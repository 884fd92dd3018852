"""The core's view of one device's parameters, for as long as none of their tensors moves.

Each step hands whole lists of tensors to the core, or maps PyTorch's own functions over them. A
Python loop over hundreds of small matrices would take as long as their step.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, compress
from operator import and_
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from . import _bridge, _core, _groups, _shards, _state
from ._rules import Group, Rule
from ._transport import Transport

Tensor = torch.Tensor


class Member(NamedTuple):
    name: str
    group_number: int
    p: Tensor
    group: Group
    rule: Rule
    layout: _state.Layout

    def fact(self, state: Group) -> str:
        """What decides the collectives by which it enters a session."""
        spread = {k: found for k in sorted(state) if (found := _shards.placements(state[k]))}
        return (
            f"{_groups.subject(self.name)} has a gradient or a state, in group {self.group_number} "
            f"and on {self.p.device.type}"
            + (f", with the placements {own}" if (own := _shards.placements(self.p)) else "")
            + (f", with the state {spread}" if spread and not self.layout.is_fresh else "")
        )


class Session:
    """It opens in three calls: the constructor, `lend_state` and `take_over`."""

    reader = _core.TensorReader(getattr(Tensor, "__dlpack_c_exchange_api__", None), to_dlpack)

    def __init__(
        self,
        device: torch.device,
        members: Sequence[Member],
        states: Sequence[Group],
        ranks: dist.ProcessGroup | None,
    ):
        """Collective."""
        self.device, self.context = device, _bridge.context(device)
        self.transport = None if ranks is None else Transport(ranks, device)
        self.core = _core.Stepper(self.context, self.transport)
        self.members, self.states = members, list(states)
        self.params = [member.p for member in members]
        self.buffers: list[_state.Buffers] = []
        self.core_groups: dict[object, tuple[int, Member]] = {}
        self.core_settings: dict[int, str] = {}
        for member, state in zip(members, states, strict=True):
            self._core_group(member)
            _state.place(state, member.p, member.rule, member.layout)

    def lend_state(self) -> None:
        self.configure()
        for member, state in zip(self.members, self.states, strict=True):
            self._add(member, state)

    def take_over(self) -> None:
        """Collective. Once nothing can fail any more, the core alone has the state that moves."""
        for i, (state, buffers) in enumerate(zip(self.states, self.buffers, strict=True)):
            for key, model in buffers.moving.items():
                if state.get(key) is not None:
                    values = _shards.whole(state[key]).flatten()
                    if (held := self.core.held_state(i, key)) is not None and len(held) > 0:
                        held.view(model.dtype).copy_(values)
                state[key] = None
        self.has_moving_state = any(buffers.moving for buffers in self.buffers)
        self.is_sharded = any(_shards.local(p) is not p for p in self.params)
        self.negated = [m.rule.role == "adamw" and m.group["maximize"] for m in self.members]
        is_complex = any(map(Tensor.is_complex, self.params))
        self.is_plain = not (self.is_sharded or is_complex or any(self.negated))
        self.counting = [i for i, member in enumerate(self.members) if member.rule.counts_steps]
        self.clocks = [self.states[i]["step"] for i in self.counting]
        self.values = list(chain.from_iterable(map(dict.values, self.states)))
        self.watched = [*self.params, *filter(torch.is_tensor, self.values)]
        self.aliases = [_shards.local(tensor).detach() for tensor in self.watched]  # keep memory
        self.counts, self.footprint = self._counts(), self._footprint()

    def _core_group(self, member: Member) -> int:
        ranks = _shards.sharding(member.p).ranks
        key = (id(member.group), member.p.ndim < 2, ranks)
        if key not in self.core_groups:
            within = None if ranks is None else Transport(ranks, self.device)
            self.core.add_group(member.rule.role, within)
            self.core_groups[key] = len(self.core_groups), member
        return self.core_groups[key][0]

    def configure(self) -> None:
        for number, member in self.core_groups.values():
            settings = member.rule.settings(member.group, member.p.ndim < 2)
            if self.core_settings.get(number) != settings:
                self.core.configure(number, settings)
                self.core_settings[number] = settings

    def _add(self, member: Member, state: Group) -> None:
        name, _, p, group, rule, layout = member
        buffers = _state.settle(state, p, rule, layout, self.transport is not None)
        self.core.add(
            self._core_group(member),
            name,
            to_dlpack(torch.atleast_2d(_shards.local(p).detach())),
            (_state.matrix_shape(p), _shards.sharding(p).axis),
            rule.form(group, p.shape),
            {key: to_dlpack(buffer.detach()) for key, buffer in buffers.lent.items()},
            int(state["step"]) if rule.counts_steps else 1,
        )
        self.buffers.append(buffers)

    def held_state(self) -> Iterator[tuple[Tensor, str, Tensor]]:
        """Each buffer that moves: a copy on the rank that holds it, and zeros on the others."""
        for i, p in enumerate(self.params):
            for key, model in self.buffers[i].moving.items():
                matrix = torch.zeros_like(model, device=self.device)
                if (held := self.core.held_state(i, key)) is not None and len(held) > 0:
                    matrix.flatten().copy_(held.view(model.dtype))
                yield p, key, matrix

    def _counts(self) -> list[float]:
        return torch.stack(self.clocks).tolist() if self.clocks else []

    def _footprint(self) -> bytes:
        """Without the weights' shapes, which the core holds against the gradients'."""
        tensors = list(map(_shards.local, self.watched)) if self.is_sharded else self.watched
        return self.reader.footprint(self.states, tensors)

    def is_current(self) -> bool:
        found = _bridge.context(self.device), self._counts(), self._footprint()
        return found == (self.context, self.counts, self.footprint)

    def step(self, has_gradient: list[bool], clip: float | None) -> tuple[str, float]:
        """On the gradients that the core has. Returns why it skipped, if it did, and their norm."""
        reason, norm = self.core.step(clip)
        if not reason:
            stepped = has_gradient
            if 0 in self.counts:  # SOAP waits for a gradient that is not zero
                stepped = list(map(and_, stepped, self.core.have_started()))
            torch.autograd.graph.increment_version(list(compress(self.params, stepped)))
            if ticking := list(compress(self.clocks, map(stepped.__getitem__, self.counting))):
                torch._foreach_add_(ticking, 1)
                self.counts = self._counts()
        return reason, norm
