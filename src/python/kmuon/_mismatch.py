"""Refuses a state_dict that an optimizer could load only in part, or under another rule."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ._regroup import ADVICE, as_routed
from ._rules import Group
from ._saved import carried, carrier_key

_TITLES = {"muon": "Muon", "soap": "SOAP", "adamw": "AdamW", None: "another optimizer"}
# The state that a setting adds.
_BUFFERS = {
    "normuon": "row_moment",
    "master_weights": "master",
    "amsgrad": "max_exp_avg_sq",
    "hyperball": "radius",
    "kl": "eigenvalues",
}


def predates_adamw(group: Group) -> bool:
    """It was saved by a kmuon that took no notice of `use_muon`, and so stepped it with Muon."""
    return not group.get("use_muon", True) and "ns_steps" in group and "maximize" not in group


def role_of(saved: Group) -> str | None:
    if not saved.get("use_muon", True):
        return "muon" if predates_adamw(saved) else "adamw"
    if "ns_steps" in saved:
        return "muon"
    if "precondition_frequency" in saved:
        return "soap"
    if "use_muon" in saved:
        return "muon" if "momentum" in saved else None
    return "adamw" if "amsgrad" in saved else None


def _advice(own: Group) -> str:
    same = "make the optimizer with the class and the groups of the saving one"
    return f"{same}. For a distributed checkpoint, {ADVICE}" if as_routed(own) else same


def refuse_other_sizes(saved: Sequence[Group], own: Sequence[Group]) -> None:
    found, expected = ([len(group["params"]) for group in groups] for groups in (saved, own))
    if found != expected:
        raise ValueError(f"the saved groups have {found} parameters; expected {expected}")


def refuse_other_rules(
    saved: list[Group], places: list[Group], own: list[Group], role: str, may_reroute: bool
) -> None:
    """A parameter may change between `role` and AdamW only where `param_groups` has chosen."""
    homes = {p: group for group in own for p in group["params"]}
    chosen = {p for group in own for p in as_routed(group)} if may_reroute else set()
    for number, (group, place) in enumerate(zip(saved, places, strict=True)):
        found = role_of(group)
        for p in place["params"]:
            expected = role if homes[p].get("use_muon", True) else "adamw"
            is_free = p in chosen or (predates_adamw(group) and expected == "adamw")
            if found != expected and not (is_free and found in (role, "adamw")):
                raise ValueError(
                    f"saved group {number} is {_TITLES[found]}'s; expected {_TITLES[expected]}'s, "
                    f"so {_advice(homes[p])}"
                )


def _has(state: Group, buffer: str) -> bool:
    """Of any side, matrix or block."""
    return any(buffer in key for key in state)


def refuse_other_state(
    number: int, saved: Group, own: Group, states: Mapping[Any, Group], params: list[torch.Tensor]
) -> None:
    """A distributed checkpoint gives its settings, but only the state that it is asked for."""
    buffers = ["momentum_buffer", "exp_avg"]
    expected, foreign = buffers if role_of(saved) == "muon" else reversed(buffers)
    for key, p in zip(saved["params"], params, strict=True):
        state = states.get(key, {})
        if foreign in state and expected not in state:
            raise ValueError(
                f"saved group {number} is {_TITLES[role_of(saved)]}'s, but comes with {foreign} "
                f"for its state; {_advice(own)}"
            )
        for setting, buffer in _BUFFERS.items():
            applies = {"master_weights": p.element_size() == 2, "kl": _has(state, "gram")}
            is_due = saved.get(setting) and applies.get(setting, True)
            if is_due and not own.get(setting) and state and not _has(state, buffer):
                raise ValueError(
                    f"group {number} was saved with {setting}=True, but its {buffer} has not been "
                    f"loaded; make the optimizer with {setting}=True"
                )


def are_own(states: Mapping[Any, Group], own: Mapping[Any, Group]) -> bool:
    """A distributed checkpoint is loaded in place, into the optimizer's own state_dict."""
    tensors = {id(x) for state in own.values() for x in state.values() if torch.is_tensor(x)}
    return any(id(x) in tensors for state in states.values() for x in state.values())


def refuse_passed_over(saved: Sequence[Group], own: Sequence[Group]) -> None:
    """Under `allow_partial_load`, another rule's group replaces only the keys that it shares.

    A value that has been loaded is a new object, even if it equals the old one.
    """
    for number, (new, old) in enumerate(zip(saved, own, strict=False)):
        shared = [key for key in ("lr", "eps", "weight_decay") if not torch.is_tensor(old[key])]
        if any(new.get(key, old[key]) is old[key] for key in shared):
            continue
        numbers = zip(new.get(carrier_key(old), ()), old[carrier_key(old)], strict=False)
        is_left = any(type(x) is float and x is y for x, y in numbers)
        is_left |= role_of(old) == "soap" and new.get("fold") is old["fold"]
        was_soaps = "precondition_frequency" in (carried(new) or {})
        if is_left or (was_soaps and role_of(old) != "soap"):
            raise ValueError(
                f"saved group {number} is not {_TITLES[role_of(old)]}'s; {_advice(old)}"
            )
