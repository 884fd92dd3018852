"""The core's view of one device's parameters, for as long as none of their tensors moves.

What happens in each step maps PyTorch's own functions over lists. A Python loop over hundreds of
small matrices would take as long as their step.
"""

import contextlib
from collections.abc import Iterator, Sequence
from itertools import chain, compress
from operator import attrgetter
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
    p: Tensor
    group: Group
    rule: Rule
    state: Group | None  # None until it has had a gradient


class Session:
    def __init__(
        self, device: torch.device, members: Sequence[Member], ranks: dist.ProcessGroup | None
    ):
        """Collective."""
        self.device, self.context = device, _bridge.context(device)
        self.transport = None if ranks is None else Transport(ranks, device)
        self.core = _core.Stepper(self.context, self.transport)
        self.members = [member for member in members if member.state is not None]
        self.params = [member.p for member in self.members]
        self.states = [member.state for member in members if member.state is not None]
        self.buffers: list[_state.Buffers] = []
        self.core_groups: dict[object, tuple[int, Member]] = {}
        self.core_settings: dict[int, str] = {}
        for member in members:  # all of them, in case the ranks differ in their gradients
            self._core_group(member)
        self.configure()
        for member, state in zip(self.members, self.states, strict=True):
            self._add(member, state)

    def take_over(self) -> None:
        """Once nothing can fail any more, the core alone has the state that moves."""
        for state, buffers in zip(self.states, self.buffers, strict=True):
            state.update(dict.fromkeys(buffers.moving))
        self.is_sharded = any(_shards.local(p) is not p for p in self.params)
        self.negated = [m.rule.role == "adamw" and m.group["maximize"] for m in self.members]
        is_complex = any(map(Tensor.is_complex, self.params))
        self.is_plain = not (self.is_sharded or is_complex or any(self.negated))
        self.masters = [
            (i, b.lent["master"]) for i, b in enumerate(self.buffers) if "master" in b.lent
        ]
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
        name, p, group, rule, _ = member
        buffers = _state.settle(state, name, p, group, rule, self.transport is not None)
        self.core.add(
            self._core_group(member),
            name,
            to_dlpack(torch.atleast_2d(_shards.local(p).detach())),
            (_state.matrix_shape(p), _shards.sharding(p).axis),
            rule.form(group, p.shape),
            {key: to_dlpack(buffer.detach()) for key, buffer in buffers.lent.items()},
            int(state["step"]) if rule.counts_steps else 1,
        )
        for key, model in buffers.moving.items():
            if state.get(key) is not None:
                values = _shards.whole(state[key]).flatten()
                if (held := self.core.held_state(len(self.buffers), key)) is not None:
                    held.view(model.dtype).copy_(values)
        self.buffers.append(buffers)

    def moving_state(self) -> Iterator[tuple[Group, str, Tensor]]:
        """Collective. Copies of the core's buffers, for the states in which they stand as None."""
        for i, (p, state) in enumerate(zip(self.params, self.states, strict=True)):
            for key, model in self.buffers[i].moving.items():
                assert self.transport is not None
                matrix = torch.zeros_like(model, device=self.transport.device)
                if (held := self.core.held_state(i, key)) is not None:
                    matrix.flatten().copy_(held.view(model.dtype))
                dist.all_reduce(matrix, group=self.transport.group)
                if key in state and state[key] is None:
                    yield state, key, _shards.spread_as(p, matrix.to(self.device))

    def _counts(self) -> list[float]:
        return torch.stack(self.clocks).tolist() if self.clocks else []

    def _footprint(self) -> list[object]:
        """Without the weights' shapes, which the core holds against the gradients'."""
        tensors = list(map(_shards.local, self.watched)) if self.is_sharded else self.watched
        return [
            list(map(id, chain.from_iterable(map(dict.values, self.states)))),
            list(map(Tensor.data_ptr, tensors)),
            list(map(Tensor.stride, tensors[: len(self.params)])),
        ]

    def is_current(self) -> bool:
        found = _bridge.context(self.device), self._counts(), self._footprint()
        return found == (self.context, self.counts, self.footprint)

    def _lent_gradients(self) -> tuple[list[bool], list[object]]:
        """Which parameters have one, and this rank's shards of those."""
        found = list(map(attrgetter("grad"), self.params))
        has_gradient = [gradient is not None for gradient in found]
        gradients = list(compress(found, has_gradient))
        if self.is_plain and not any(map(Tensor.is_neg, gradients)):
            with contextlib.suppress(RuntimeError, BufferError):  # the other way names the cause
                return has_gradient, list(map(to_dlpack, gradients))
        return has_gradient, list(map(to_dlpack, self.gradients()))

    def gradients(self) -> list[Tensor]:
        return [self._gradient(i) for i, p in enumerate(self.params) if p.grad is not None]

    def _gradient(self, i: int) -> Tensor:
        name, p, *_ = self.members[i]
        assert p.grad is not None
        if p.grad.layout != torch.strided:
            raise RuntimeError(
                f"kmuon does not support sparse gradients, but {_groups.subject(name)} has one"
            )
        gradient = _shards.local(_shards.placed_as(p, p.grad)).resolve_conj().resolve_neg()
        return -gradient if self.negated[i] else gradient

    def step(self, clip: float | None) -> tuple[str, float]:
        """Returns why it was skipped, if it was, and the gradients' norm."""
        has_gradient, gradients = self._lent_gradients()
        for i, master in self.masters:  # the caller may have changed the weights
            if has_gradient[i]:
                weight = self.aliases[i].view_as(master)
                torch.where(master.to(weight.dtype) == weight, master, weight, out=master)
        reason, norm = self.core.step(has_gradient, gradients, clip)
        if not reason:
            torch.autograd.graph.increment_version(list(compress(self.params, has_gradient)))
            if ticking := list(compress(self.clocks, map(has_gradient.__getitem__, self.counting))):
                torch._foreach_add_(ticking, 1)
                self.counts = self._counts()
        return reason, norm
