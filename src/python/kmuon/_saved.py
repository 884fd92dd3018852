"""A parameter group in a state_dict.

`torch.distributed.checkpoint` loads exactly the keys that the loading optimizer lists, and wants
each from the checkpoint, which may be one of `torch.optim.Muon`. So a group does not list kmuon's
own settings while they have their defaults. For those of the saving optimizer to arrive anyway,
they ride on a value that is always listed: the last of `ns_coefficients` or of `betas`.
"""

import copy
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

import torch

from ._rules import Group

CLIP = "optimizer_clip"  # the optimizer's `clip`, which one of its groups holds and never lists


class _Carrier(float):
    """It is stored as a tensor of no axes, which PyTorch reads and computes with on its own."""

    kmuon_settings: Group

    def __deepcopy__(self, memo: object) -> "_Carrier":
        return self

    def __reduce_ex__(self, protocol: Any) -> Any:
        tensor = torch.tensor(float(self), dtype=torch.float64, device="cpu")
        vars(tensor).update(vars(self))
        return tensor.__reduce_ex__(protocol)


def carrier_key(group: Group) -> str:
    return "ns_coefficients" if "ns_coefficients" in group else "betas"


def carried(group: Group) -> Group | None:
    numbers = group.get(carrier_key(group), ())
    return getattr(numbers[-1], "kmuon_settings", None) if len(numbers) else None


def unpacked(group: Group) -> Group:
    """An ordinary dictionary of all settings, whether they are listed, unlisted or carried."""
    whole = dict(dict.items(group))
    if (settings := carried(whole)) is None:
        return whole
    key = carrier_key(whole)
    return settings | whole | {key: (*whole[key][:-1], float(whole[key][-1]))}


class SavedGroup(dict[str, Any]):
    """A deep copy or a pickle of it is an ordinary dictionary of all keys."""

    def __init__(self, group: Any = (), defaults: Group | None = None):
        """Trainers rebuild a dictionary by calling its type."""
        super().__init__(group)
        self._defaults = defaults or {}

    def carry_own_settings(self) -> None:
        *numbers, last = self[carrier_key(self)]
        carrier = _Carrier(last)
        # AdamW's groups have betas too, so SOAP's add a key that tells them apart.
        own = (self._defaults.keys() & self.keys()) | {CLIP, "precondition_frequency"}
        carrier.kmuon_settings = {key: value for key, value in super().items() if key in own}
        self[carrier_key(self)] = (*numbers, carrier)

    def __setitem__(self, key: str, value: Any) -> None:
        """What a checkpoint brings along replaces the defaults that are not listed."""
        super().__setitem__(key, value)
        if key == carrier_key(self):
            self.update(carried(self) or {})

    def _listed(self) -> Group:
        # `flatten_optimizer_state_dict` takes "params" out, and later wants all the others back.
        defaults = self._defaults if "params" in self else {}
        shown = ((key, value) for key, value in super().items() if key != CLIP)
        return {k: v for k, v in shown if k not in defaults or v != defaults[k]}

    def __iter__(self) -> Iterator[str]:
        return iter(self._listed())

    def __len__(self) -> int:
        return len(self._listed())

    def keys(self) -> Any:
        return self._listed().keys()

    def values(self) -> Any:
        return self._listed().values()

    def items(self) -> Any:
        return self._listed().items()

    def __deepcopy__(self, memo: dict[int, Any]) -> Group:
        """It keeps its carrier, since `async_save` saves such a copy."""
        return OrderedDict(copy.deepcopy(list(super().items()), memo))

    def __reduce_ex__(self, protocol: object) -> Any:
        return OrderedDict, (), None, None, iter(unpacked(self).items())
