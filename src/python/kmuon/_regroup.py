"""Gives an optimizer the groups of a saved run, where `param_groups` has made other ones."""

import gc
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.optim.lr_scheduler import LRScheduler

from ._model import RoutedName
from ._rules import Group

ADVICE = "call kmuon.torch.load_groups(optimizer, checkpoint) before the state is fetched or set"

# The lists in which PyTorch's schedulers have an entry for each group.
_PER_GROUP = "base_lrs _last_lr lr_lambdas min_lrs max_lrs base_momentums max_momentums".split()


def as_routed(group: Group) -> list[torch.Tensor]:
    """The parameters that still have the rule that `param_groups` gave them."""
    return [
        p
        for name, p in zip(group.get("param_names", ()), group.get("params", ()), strict=False)
        if isinstance(name, RoutedName) and bool(name.reason) != group.get("use_muon", True)
    ]


def _unwrapped(name: str) -> str:
    return re.sub(r"\b(_orig_mod|_checkpoint_wrapped_module)\.", "", name)


def _identities(groups: Sequence[Group]) -> list[tuple[str, int]]:
    """Each name without the prefix that all share, as under DDP, and how often it came before."""
    names = [_unwrapped(name) for group in groups for name in group.get("param_names", ())]
    start = os.path.commonprefix(names).rfind(".") + 1
    seen: Counter[str] = Counter()
    identities = []
    for name in names:
        identities.append((name[start:], seen[name]))
        seen[name] += 1
    return identities


def is_intact(saved: Group) -> bool:
    """`set_optimizer_state_dict` cuts "params" to the optimizer's groups, but not "param_names"."""
    names = list(map(_unwrapped, saved.get("param_names", ())))
    return len(names) == len(saved["params"]) and all(
        not isinstance(key, str) or key.endswith(name) or name.endswith(key)
        for key, name in zip(saved["params"], names, strict=True)
    )


def _distinct(groups: Iterable[Group]) -> list[Group]:
    return list({tuple(group.get("param_names", ())): group for group in groups}.values())


def by_name(saved: list[Group], own: list[Group]) -> tuple[list[Group], list[Group]]:
    """The saved groups, and the parameters of each. Where names do not tell, those are `own`."""
    names = (name for group in own for name in group.get("param_names", ()))
    is_routed = any(isinstance(name, RoutedName) for name in names)
    if not is_routed or not any("param_names" in group for group in saved):
        return saved, own
    identities = _identities(own)
    are_intact = all(map(is_intact, saved))
    groups = saved if are_intact else _distinct(saved)
    wanted = _identities(groups)
    if sorted(wanted) != sorted(identities) or not all("param_names" in g for g in groups):
        if are_intact:
            return saved, own
        raise ValueError(f"the checkpoint has other groups than the optimizer; {ADVICE}")

    def dealt(key: str, source: list[Group]) -> list[list[Any]]:
        items = dict(zip(identities, (x for group in source for x in group[key]), strict=True))
        order = iter(wanted)
        return [[items[next(order)] for _ in group["param_names"]] for group in groups]

    places = zip(dealt("params", own), dealt("param_names", own), strict=True)
    regrouped = [{"params": params, "param_names": names} for params, names in places]
    if not are_intact:
        groups = [g | {"params": k} for g, k in zip(groups, dealt("params", saved), strict=True)]
    return groups, regrouped


def follow(optimizer: torch.optim.Optimizer, former: int, sources: Sequence[int]) -> None:
    """Each group's entries in the optimizer's schedulers become those of a former group.

    A scheduler's own state_dict lacks its functions, and no optimizer knows its schedulers.
    """
    for scheduler in (x for x in gc.get_objects() if issubclass(type(x), LRScheduler)):
        driven = getattr(vars(scheduler).get("optimizer"), "param_groups", None)
        for key in _PER_GROUP if driven is optimizer.param_groups else ():
            if len(entries := vars(scheduler).get(key, ())) == former:
                setattr(scheduler, key, [entries[source] for source in sources])


def load_groups(
    optimizer: torch.optim.Optimizer, checkpoint: str | os.PathLike[str] | Mapping[str, Any]
) -> None:
    """Gives an optimizer of named parameters the groups and settings of a distributed checkpoint.

    Call it before `get_state_dict`, which then asks the checkpoint for the state that it has.
    The optimizer's own state is dropped.

    checkpoint: its folder, or a dictionary that `get_optimizer_state_dict` has returned.
    """
    if not all("param_names" in group for group in optimizer.param_groups):
        raise ValueError("load_groups needs named parameters, such as param_groups gives")
    if not isinstance(checkpoint, Mapping):
        checkpoint = _read_groups(checkpoint)
    flattened: dict[str, Group] = {}
    for path, value in checkpoint.items():
        group, _, key = path.rpartition(".")
        flattened.setdefault(group, {})[key] = value

    found = _distinct(checkpoint.get("param_groups") or flattened.values())
    groups = [group for group in found if "param_names" in group]
    wanted = sorted(_identities(optimizer.param_groups))
    # The groups of one optimizer follow each other, but those of others may surround them.
    for first in range(len(groups)):
        for last in range(first, len(groups)):
            if sorted(_identities(run := groups[first : last + 1])) == wanted:
                saved = [group | {"params": group["param_names"]} for group in run]
                return optimizer.load_state_dict({"state": {}, "param_groups": saved})
    raise ValueError("the checkpoint has no groups with the names of the optimizer's parameters")


def _read_groups(folder: str | os.PathLike[str]) -> dict[str, Any]:
    # Most programs never need this package, which is slow to import.
    from torch.distributed.checkpoint.filesystem import FileSystemReader
    from torch.distributed.checkpoint.metadata import TensorStorageMetadata
    from torch.distributed.checkpoint.state_dict_loader import load

    reader = FileSystemReader(folder)
    metadata = reader.read_metadata()
    entries: dict[str, Any] = {}
    for path in filter(lambda path: "param_groups." in path, metadata.planner_data):
        stored = metadata.state_dict_metadata[path]
        entries[path] = None
        if isinstance(stored, TensorStorageMetadata):  # as a rate may be
            entries[path] = torch.empty(stored.size, dtype=stored.properties.dtype)
    load(entries, storage_reader=reader)
    return entries
