"""What may be wrong with a PyTorch parameter group."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch

from . import _bridge, _core, _shards
from ._parts import parts_of
from ._rules import Group, Rule

Place = tuple[int, int, Sequence[int], Sequence[int]]  # address, element size, shape and strides

_check_settings = functools.lru_cache(_core.check_settings)  # many groups have the same ones


def name_of(number: int, group: Group, index: int) -> str:
    names = group.get("param_names", ())
    if index < len(names):
        return str(names[index])
    return f"group {number}, index {index}, shape {tuple(group['params'][index].shape)}"


def subject(name: str) -> str:
    """In quotes as the core writes them, with Python's escapes."""
    return f'parameter "{repr(name)[1:-1]}"'


@contextlib.contextmanager
def concerning(what: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{what}: {error}") from None


def refuse_flat_shards(params: Iterable[torch.Tensor]) -> None:
    if any(getattr(p, "_fsdp_flattened", False) for p in params):
        raise ValueError(
            "FullyShardedDataParallel flattens the parameters, which hides their matrices; "
            "shard the model with torch.distributed.fsdp.fully_shard instead"
        )


def check(number: int, group: Group, rule: Rule) -> None:
    """Refuses what can never work. What a caller may still change before the step is a warning."""
    refuse_flat_shards(group["params"])
    with concerning(f"group {number}"):
        on_gpu = any(p.is_cuda for p in group["params"])
        _check_settings(rule.role, rule.settings(group, False), on_gpu)
    for index, p in enumerate(group["params"]):
        what = subject(name_of(number, group, index))
        with concerning(what):
            _shards.sharding(p)
            for shape in {part.shape: None for part in parts_of(p, group, rule)}:
                form = rule.form(group, shape)
                if (
                    rule.role != "adamw"
                    and len(shape) >= 2
                    and (doubt := _core.check_form(shape, form))
                ):
                    _bridge.warn(f"{what}: {doubt}")
        try:
            _bridge.check_tensor(_shards.local(p), what)
        except (TypeError, ValueError) as refusal:
            _bridge.warn(f"{refusal}. A step in which it has a gradient will be refused.")


def warn_about_keys(number: int, group: Group, rule: Rule, known: set[tuple[int, str]]) -> None:
    """Once for each key that is not yet `known`."""
    for key, advice in rule.without_effect(group).items():
        if (number, key) not in known:
            known.add((number, key))
            _bridge.warn(f"group {number}: {key!r} has no effect in {advice}")


def _place_of(p: torch.Tensor) -> Place | None:
    own = _shards.local(p)
    try:
        _bridge.check_tensor(own, "")
    except (TypeError, ValueError):  # of which `check` has warned
        return None
    return own.data_ptr(), own.element_size(), own.shape, own.stride()


class _Entry(NamedTuple):
    group: int
    position: int
    place: Place

    def is_current(self, groups: Sequence[Group]) -> bool:
        params = groups[self.group]["params"]
        return self.position < len(params) and _place_of(params[self.position]) == self.place


class Overlaps:
    """An index of the groups' memory, so that a new group costs no pass over the earlier ones.

    Tensors may have moved since they entered it, so it is built anew before a stale entry counts.
    """

    def __init__(self) -> None:
        self._clear()

    def _clear(self) -> None:
        self._indexes: dict[torch.device, _core.Overlaps] = defaultdict(_core.Overlaps)
        self._entries: dict[torch.device, list[_Entry]] = defaultdict(list)
        self._groups = 0

    def warn_about_last(self, groups: Sequence[Group]) -> None:
        is_in_step = self._groups == len(groups) - 1
        pairs = self._add(groups) if is_in_step else []
        if not is_in_step or not all(earlier.is_current(groups) for _, earlier in pairs):
            self._clear()
            for _ in groups:
                pairs = self._add(groups)
        for pair in pairs:
            later, earlier = (subject(name_of(n, groups[n], index)) for n, index, _ in pair)
            _bridge.warn(
                f"{later} shares memory with {earlier}. A step in which both have gradients "
                "will be refused; add tied weights once."
            )

    def _add(self, groups: Sequence[Group]) -> list[tuple[_Entry, _Entry]]:
        """The next group. Pairs each of its tensors with the first one that it overlaps."""
        number, pairs = self._groups, []
        self._groups += 1
        for index, p in enumerate(groups[number]["params"]):
            if place := _place_of(p):
                entries = self._entries[p.device]
                first = self._indexes[p.device].add(*place)
                entries.append(_Entry(number, index, place))
                if first is not None:
                    pairs.append((entries[-1], entries[first]))
        return pairs
