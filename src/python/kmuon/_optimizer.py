"""What kmuon's PyTorch optimizers share: their arguments, and their groups."""

from itertools import chain
from operator import itemgetter
from typing import Any

import torch
from torch.distributed import ProcessGroup
from torch.optim.optimizer import ParamsT

from . import _bridge, _groups
from ._join import Joining
from ._rules import ADAMW, Group
from ._stepping import StepReport as StepReport
from ._stepping import checked_cap, checked_clip


class UnlessAxes(str):
    """The default fold, which gives way to axes."""


FLATTEN = UnlessAxes("flatten")


class Optimizer(Joining):
    _fold_given = False
    _steps_given = False

    def __init__(
        self,
        params: ParamsT,
        defaults: Group,
        clip: float | None,
        process_group: ProcessGroup | None,
        workspace_cap: int | None,
    ) -> None:
        if isinstance(defaults["lr"], torch.Tensor) and defaults["lr"].numel() != 1:
            raise ValueError(f"lr has {defaults['lr'].numel()} elements; expected one")
        self.clip, self._process_group = checked_clip(clip), process_group
        self.workspace_cap = checked_cap(workspace_cap)
        self._fold_given = defaults["fold"] is not FLATTEN
        self._warned_keys = set()
        self._overlaps = _groups.Overlaps()
        super().__init__(params, _bridge.plain(defaults))

    def add_param_group(self, param_group: Group) -> None:
        given = set(param_group) if isinstance(param_group, dict) else set()
        group = self._accepted_by_pytorch(param_group)
        number, rule = len(self.param_groups), self._rule_of(group)
        if rule is ADAMW:
            for key in self.defaults.keys() - given:
                del group[key]
            defaults = ADAMW.defaults | {
                "master_weights": self.defaults.get("master_weights", True)
            }
            group.update({key: _bridge.plain(group.get(key, defaults[key])) for key in defaults})
        else:
            self._complete(group, given)
            if not self._steps_given and "ns_steps" not in given:
                rule.leave_steps_open(group)
        _groups.check(number, group, rule)
        _groups.warn_about_keys(number, group, rule, self._warned_keys)
        self.param_groups.append(group)
        self._join_with_model_of(group["params"])
        self._overlaps.warn_about_last(self.param_groups)

    def _accepted_by_pytorch(self, param_group: Group) -> Group:
        """It is shown one earlier group, because its pass over all of them runs Python for each."""
        groups, self.param_groups = self.param_groups, self.param_groups[:1]
        try:
            super().add_param_group(param_group)
            group = self.param_groups[-1]
        finally:
            self.param_groups = groups
        earlier = chain.from_iterable(map(itemgetter("params"), groups))
        if not set(map(id, group["params"])).isdisjoint(map(id, earlier)):
            raise ValueError("some parameters appear in more than one parameter group")
        return group

    def _complete(self, group: Group, given: set[str]) -> None:
        """A new group of the optimizer's own rule, whose caller has set the keys in `given`."""
        group.update({key: _bridge.plain(group[key]) for key in self.defaults})
        if not self._fold_given and "fold" not in given:
            group["fold"] = _bridge.form(group | {"fold": None}, "flatten", 0)[0]

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_fold_given": self._fold_given}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in (self.defaults, *self.param_groups):
            if self._rule_of(group) is self._rule:
                known = {*group, "use_muon"}
                group.update({k: v for k, v in self._rule.own_defaults.items() if k not in known})
        for group in () if self._steps_given else self.param_groups:
            self._rule_of(group).leave_steps_open(group)
        self._overlaps = _groups.Overlaps()
