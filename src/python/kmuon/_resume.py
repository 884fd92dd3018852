"""What an optimizer's state_dict holds, and how a run resumes from one."""

from typing import Any

import torch

from . import _bridge, _mismatch, _regroup
from ._rules import ADAMW, Group, Rule
from ._saved import CLIP, SavedGroup, carried, unpacked

_ROUTING_KEYS = ("fold", "transposed", "output_axes", "input_axes", "blocks")


class Resumable(torch.optim.Optimizer):
    clip: float | None = None
    _rule: Rule

    def _rule_of(self, group: Group) -> Rule:
        return self._rule if group.get("use_muon", True) else ADAMW

    def state_dict(self) -> dict[str, Any]:
        saved = super().state_dict()
        rules = list(map(self._rule_of, saved["param_groups"]))
        groups = saved["param_groups"] = [
            SavedGroup(_bridge.plain(group), rule.own_defaults)
            for group, rule in zip(saved["param_groups"], rules, strict=True)
        ]
        holder = groups[rules.index(self._rule) if self._rule in rules else 0]
        holder[CLIP] = _bridge.plain(self.clip)
        for group, rule in zip(groups, rules, strict=True):
            # On a GPU, PyTorch's AdamW takes no tensor for a beta. So it gets one only at need.
            if rule is not ADAMW or group.get("master_weights") or group.get(CLIP) is not None:
                group.carry_own_settings()
        return saved

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Loads all of it or, if it does not fit, nothing."""
        former = self.param_groups
        late: dict[str, Any] = {}

        def prepare(_: object, given: dict[str, Any]) -> dict[str, Any]:
            groups, places = self._fitted(given)
            clips = [group.pop(CLIP) for group in groups if CLIP in group]
            late["clip"] = clips[0] if clips else self.clip
            states = dict(given["state"])
            late["state"] = _take_state_of_masters(states, groups, places)
            self.param_groups = late["places"] = places  # PyTorch pairs the groups by position
            return given | {"state": states, "param_groups": groups}

        def finish(_: object) -> None:
            self.clip = late["clip"]
            self.state.update(late["state"])
            if len(self.param_groups) != len(former):
                likes = [self._most_like(g, former, g["params"]) for g in self.param_groups]
                numbers = {id(group): number for number, group in enumerate(former)}
                _regroup.follow(self, len(former), [numbers.get(id(like), 0) for like in likes])

        with (
            self.register_load_state_dict_pre_hook(prepare),
            self.register_load_state_dict_post_hook(finish, True),
        ):
            try:
                super().load_state_dict(state_dict)
            finally:
                if self.param_groups is late.get("places"):  # PyTorch has given up
                    self.param_groups = former

    def _fitted(self, given: dict[str, Any]) -> tuple[list[Group], list[Group]]:
        """The saved groups with all their settings, and the parameters that each is for."""
        own, states = self.param_groups, given["state"]
        in_place = _mismatch.are_own(states, self.state)
        if in_place:
            _mismatch.refuse_passed_over(given["param_groups"], own)
        saved, places = _regroup.by_name(given["param_groups"], own)
        _mismatch.refuse_other_sizes(saved, places)
        groups = list(map(unpacked, saved))
        # Of a checkpoint that was cut to this optimizer's groups, only their state has been read.
        is_whole = places is not own and all(map(_regroup.is_intact, given["param_groups"]))
        _mismatch.refuse_other_rules(groups, places, own, self._rule.role, is_whole)

        for number, (stored, group, place) in enumerate(zip(saved, groups, places, strict=True)):
            like = self._most_like(group, [place] if places is own else own, place["params"])
            if places is not own:
                del group["param_names"]  # the optimizer's own stay, and so stay routed
                defaults = self._rule_of(like).own_defaults  # which the saved group may not list
                group |= {k: defaults[k] for k in _ROUTING_KEYS if k in defaults and k not in group}
            self._inherit(group, like, in_place and carried(stored) is None)
            _mismatch.refuse_other_state(number, group, like, states, place["params"])
        return groups, places

    def _most_like(self, saved: Group, own: list[Group], params: list[torch.Tensor]) -> Group:
        """The group of the same rule that has most of these parameters, or else a new one."""
        role, wanted = _mismatch.role_of(saved), set(params)
        if same := [group for group in own if self._rule_of(group).role == role]:
            return max(same, key=lambda group: len(wanted.intersection(group["params"])))
        if role != ADAMW.role:
            return self.defaults
        master_weights = self.defaults.get("master_weights", True)
        return ADAMW.defaults | {"use_muon": False, "master_weights": master_weights}

    def _inherit(self, saved: Group, own: Group, may_be_pytorchs: bool) -> None:
        """Settings that PyTorch's state_dict lacks stay as they are. kmuon's lacks those that came
        later, and so was saved under their defaults."""
        if "split" in saved and self._rule_of(saved) is self._rule:
            own = own | {k: v for k, v in self._rule.own_defaults.items() if k in own}
        keys = {*self.defaults, *ADAMW.defaults, *ADAMW.own_defaults, "use_muon"}
        saved.update({key: own[key] for key in own if key in keys and key not in saved})


def _take_state_of_masters(
    states: dict[Any, Group], saved: list[Group], own: list[Group]
) -> dict[torch.Tensor, Group]:
    """PyTorch rounds all state to the type of its weights, so that of masters goes past it."""
    return {
        p: dict(states.pop(key))
        for group, place in zip(saved, own, strict=True)
        for key, p in zip(group["params"], place["params"], strict=True)
        if group.get("master_weights", True) and p.element_size() == 2 and key in states
    }
