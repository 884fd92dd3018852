"""What an optimizer's state_dict holds, and how a run resumes from one."""

from typing import Any

import torch

from . import _bridge
from ._rules import ADAMW, Group, Rule
from ._saved import SavedGroup


class Resumable(torch.optim.Optimizer):
    clip: float | None = None
    _rule: Rule

    def _rule_of(self, group: Group) -> Rule:
        return self._rule if group.get("use_muon", True) else ADAMW

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A state_dict of another optimizer, or of an older kmuon, lacks some settings.
        # Those then stay as they are.
        for old, new in zip(getattr(self, "param_groups", []), state["param_groups"], strict=False):
            if "use_muon" not in new or self._rule_of(new) is self._rule_of(old):
                keys = {*self.defaults, *ADAMW.defaults, *ADAMW.own_defaults, "use_muon"}
                new.update({key: old[key] for key in keys if key in old and key not in new})
        super().__setstate__(state)

    def state_dict(self) -> dict[str, Any]:
        saved = super().state_dict()
        saved["param_groups"] = [
            SavedGroup(_bridge.plain(group), self._rule_of(group).own_defaults)
            for group in saved["param_groups"]
        ]
        return saved

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """PyTorch rounds all state to the type of its weights, so that of masters goes past it."""
        aside: dict[torch.Tensor, Group] = {}

        def set_aside(_: object, given: dict[str, Any]) -> dict[str, Any]:
            states = dict(given["state"])
            for saved, group in zip(given["param_groups"], self.param_groups, strict=False):
                has_masters = saved.get("master_weights", group.get("master_weights", True))
                for number, p in zip(saved["params"], group["params"], strict=False):
                    if has_masters and p.element_size() == 2 and number in states:
                        aside[p] = dict(states.pop(number))
            return given | {"state": states}

        with (
            self.register_load_state_dict_pre_hook(set_aside),
            self.register_load_state_dict_post_hook(lambda _: self.state.update(aside), True),
        ):
            super().load_state_dict(state_dict)
