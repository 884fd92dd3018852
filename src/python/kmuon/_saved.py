"""A parameter group in a state_dict."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from ._rules import Group


class SavedGroup(dict[str, Any]):
    """It has all keys, but does not list kmuon's own while they have their defaults.

    `torch.distributed.checkpoint` wants every key that is listed from the checkpoint, which may be
    one of `torch.optim.Muon`. A deep copy or a pickle is an ordinary dictionary of all keys.
    """

    def __init__(self, group: Any = (), defaults: Group | None = None):
        """Trainers rebuild a dictionary by calling its type."""
        super().__init__(group)
        self._defaults = defaults or {}

    def _listed(self) -> Group:
        # `flatten_optimizer_state_dict` takes "params" out, and later wants all the others back.
        defaults = self._defaults if "params" in self else {}
        return {k: v for k, v in super().items() if k not in defaults or v != defaults[k]}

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

    def __reduce_ex__(self, protocol: object) -> Any:
        return OrderedDict, (), None, None, iter(super().items())
