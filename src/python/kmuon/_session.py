"""The core's view of one device's parameters, for as long as none of their tensors moves.

Each step hands whole lists of tensors to the core, or maps PyTorch's own functions over them. A
Python loop over hundreds of small matrices would take as long as their step.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, compress
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from . import _bridge, _core, _groups, _shards, _state
from ._parts import Part
from ._rules import Group, Rule
from ._stream import Stream
from ._transport import Transport

Tensor = torch.Tensor


class Member(NamedTuple):
    name: str
    group_number: int
    p: Tensor
    part: Part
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


class Report(NamedTuple):
    skipped: bool  # the last step
    skips: int  # since the last report
    reason: str  # of the last of those
    norm: float


class Session:
    """It opens in three calls: the constructor, `lend_state` and `take_over`."""

    reader = _core.TensorReader(getattr(Tensor, "__dlpack_c_exchange_api__", None), to_dlpack)

    def __init__(
        self,
        device: torch.device,
        members: Sequence[Member],
        states: Sequence[Group],
        ranks: dist.ProcessGroup | None,
        capturable: bool,
        workspace_cap: int | None,
    ):
        """Collective."""
        self.device, self.capturable = device, capturable
        self.stream = Stream(device, capturable)
        self.context = self.stream.context()
        self.transport = None if ranks is None else Transport(ranks, device)
        with self.stream.entered():
            allocator = _bridge.allocator(device)
            self.core = _core.Stepper(self.context, self.transport, allocator, workspace_cap)
        self.rates: dict[int, Tensor] = {}  # that the core reads where they lie, by its group
        self.skips = 0  # of which the caller has heard
        self.members, self.states = members, list(states)
        self.params = [member.p for member in members]
        self.buffers: list[_state.Buffers] = []
        self.core_groups: dict[object, tuple[int, Member]] = {}
        self.core_settings: dict[int, str] = {}
        for member, state in zip(members, states, strict=True):
            self._core_group(member)
            _state.place(state, member.p, member.layout)

    def lend_state(self) -> None:
        self.configure()
        for member, state in zip(self.members, self.states, strict=True):
            self._add(member, state)
        if self.capturable:
            self.core.make_capturable()

    def take_over(self) -> None:
        """Collective. Once nothing can fail any more, the core alone has the state that moves."""
        for i, (state, buffers) in enumerate(zip(self.states, self.buffers, strict=True)):
            for core_key, model in buffers.moving.items():
                if state.get(key := self.members[i].part.key(core_key)) is not None:
                    values = _shards.whole(state[key]).flatten()
                    if (held := self.core.held_state(i, core_key)) is not None and len(held) > 0:
                        held.view(model.dtype).copy_(values)
                state[key] = None
        self.has_moving_state = any(buffers.moving for buffers in self.buffers)
        self.is_sharded = any(_shards.local(p) is not p for p in self.params)
        self.negated = [m.rule.role == "adamw" and m.group["maximize"] for m in self.members]
        is_complex = any(map(Tensor.is_complex, self.params))
        has_blocks = any(member.part.blocks for member in self.members)
        self.is_plain = not (self.is_sharded or is_complex or has_blocks or any(self.negated))
        self.counting = [i for i, member in enumerate(self.members) if member.rule.counts_steps]
        self.clocks = [self.members[i].part.clock(self.states[i]["step"]) for i in self.counting]
        self.values = list(chain.from_iterable(map(dict.values, self.states)))
        self.watched = [*self.params, *filter(torch.is_tensor, self.values)]
        self.aliases = [_shards.local(tensor).detach() for tensor in self.watched]  # keep memory
        self.counts, self.footprint = self._counts(), self._footprint()

    def _core_group(self, member: Member) -> int:
        sharding = _shards.sharding(member.p)
        key = (id(member.group), len(member.part.shape) < 2, sharding.ranks)
        if key not in self.core_groups:
            self.core.add_group(member.rule.role, sharding.shard, sharding.shards)
            self.core_groups[key] = len(self.core_groups), member
        return self.core_groups[key][0]

    def configure(self) -> None:
        for number, member in self.core_groups.values():
            group = member.group | {"lr": 0.0} if self._lend_rate(number, member) else member.group
            settings = member.rule.settings(group, len(member.part.shape) < 2)
            if self.core_settings.get(number) != settings:
                self.core.configure(number, settings)
                self.core_settings[number] = settings

    def _lend_rate(self, number: int, member: Member) -> bool:
        """To read a rate on a GPU would be a wait, and a replay could not do it."""
        rate = member.group["lr"]
        if not (
            isinstance(rate, Tensor)
            and (self.capturable or _bridge.is_gpu(self.device))
            and (rate.device, self.transport) == (self.device, None)
            and rate.is_floating_point()
            and member.rule.role != "soap"
            and not member.group.get("hyperball")
        ):
            if self.rates.pop(number, None) is not None:
                self.core.borrow_rate(number, None)
            return False
        lent = self.rates.get(number)
        if lent is None or (lent.data_ptr(), lent.dtype) != (rate.data_ptr(), rate.dtype):
            self.core.borrow_rate(number, to_dlpack(rate.detach().reshape(1)))
            self.rates[number] = rate.detach()
        return True

    def _add(self, member: Member, state: Group) -> None:
        name, _, p, part, group, rule, layout = member
        buffers = _state.settle(state, p, part, rule, layout, self.transport is not None)
        self.core.add(
            self._core_group(member),
            name,
            to_dlpack(part.view(p)),
            part.partition(p),
            rule.form(group, part.shape),
            {key: to_dlpack(buffer.detach()) for key, buffer in buffers.lent.items()},
            int(part.clock(state["step"])) if rule.counts_steps else 1,
        )
        self.buffers.append(buffers)

    def held_state(self) -> Iterator[tuple[Tensor, str, Tensor]]:
        """Each buffer that moves: a copy on the rank that holds it, and zeros on the others."""
        for i, p in enumerate(self.params):
            for key, model in self.buffers[i].moving.items():
                matrix = torch.zeros_like(model, device=self.device)
                if (held := self.core.held_state(i, key)) is not None and len(held) > 0:
                    matrix.flatten().copy_(held.view(model.dtype))
                yield p, self.members[i].part.key(key), matrix

    def _counts(self) -> list[float]:
        return torch.stack(self.clocks).tolist() if self.clocks else []

    def _footprint(self) -> bytes:
        """Without the weights' shapes, which the core holds against the gradients'."""
        tensors = list(map(_shards.local, self.watched)) if self.is_sharded else self.watched
        return self.reader.footprint(self.states, tensors)

    def is_current(self) -> bool:
        found = self.stream.context(), self._counts(), self._footprint()
        return found == (self.context, self.counts, self.footprint)

    def step(self, has_gradient: list[bool], clip: float | None) -> bool:
        """On the gradients that the core has. Returns whether its report can be had at no cost.

        Until then the step counts as taken.
        """
        with self.stream.entered():
            is_known = not self.core.queue_step(clip) and not self.capturable
            if is_known and self.has_new_skips() and self.core.report()[0]:
                return True
        if is_known and 0 in self.counts:  # SOAP waits for a gradient that is not zero
            clocks = self.core.clocks()
            has_gradient = [
                has and clock > 0 for has, clock in zip(has_gradient, clocks, strict=True)
            ]
        torch.autograd.graph.increment_version(list(compress(self.params, has_gradient)))
        if ticking := list(compress(self.clocks, map(has_gradient.__getitem__, self.counting))):
            torch._foreach_add_(ticking, 1)
            self.counts = self._counts()
        return is_known

    def has_new_skips(self) -> bool:
        """It does not wait."""
        return self.core.skipped_steps() > self.skips

    def report(self) -> Report:
        """It waits for the last step, and corrects the counts after skips and replays."""
        with self.stream.entered():
            skipped, reason, norm = self.core.report()
        skips = self.core.skipped_steps() - self.skips
        self.skips += skips
        if self.counting and (skips or self.capturable):
            clocks = self.core.clocks()
            for k, (i, count) in enumerate(zip(self.counting, self._counts(), strict=True)):
                if count == self.counts[k]:  # else the caller has set it
                    self.counts[k] = self.clocks[k].fill_(clocks[i]).item()
        return Report(skipped, skips, reason, norm)
