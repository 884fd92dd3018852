"""Sorts a model's parameters into groups for Muon and for AdamW."""

from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor, nn

from . import _bridge, _groups
from ._heads import find_heads
from ._layers import PLAIN, STACKED, TRANSPOSED, Route, routes
from ._rules import Group


class RoutedName(str):
    """The name of a parameter that `param_groups` has placed. A saved run may overrule that."""

    reason = ""  # why it is AdamW's


class ParamGroups(list[Group]):
    def __repr__(self) -> str:
        return "\n".join(line for group in self for line in _describe(group))


def _sides(blocks: _bridge.Blocks) -> str:
    return " and ".join(" × ".join(map(str, shape)) for _, shape in blocks)


def _describe(group: Group) -> Iterable[str]:
    named = group["params"]
    if "param_names" in group:  # an optimizer parts the names from the parameters
        named = list(zip(group["param_names"], named, strict=True))
    title = "Muon" if group["use_muon"] else "AdamW"
    title += ", transposed" if group.get("transposed") else ""
    title += ", stacked" if group.get("fold") == "stack" else ""
    title += f", output axes {group['output_axes']}" if group.get("output_axes") else ""
    title += f", blocks of {_sides(group['blocks'])}" if group.get("blocks") else ""
    yield f"{title}: {len(named)} tensors, {sum(p.numel() for _, p in named):,} weights"
    shapes = [" × ".join(map(str, p.shape)) for _, p in named]
    name_width = max((len(name) for name, _ in named), default=0)
    shape_width = max(map(len, shapes), default=0)
    for (name, _), shape in zip(named, shapes, strict=True):
        reason = getattr(name, "reason", "")
        yield f"  {name:{name_width}}  {shape:{shape_width}}  {reason}".rstrip()


def param_groups(
    model: nn.Module,
    *,
    heads: Iterable[nn.Module] | None = None,
    adamw: Mapping[str, Any] | None = None,
) -> list[Group]:
    """Groups for `Muon` or `SOAP`, of the parameters that require gradients. Print them to check.

    Muon gets the hidden linear maps. AdamW gets all else, and the printout says why.

    heads: the modules that make the outputs, in place of those that it would find.
    adamw: keys for AdamW's group, such as its "lr".
    """
    _groups.refuse_flat_shards(model.parameters())
    found: dict[Tensor, Route] = {}
    for p, route in routes(model):
        if p not in found or isinstance(route, str):  # one doubt about a tied weight decides
            found[p] = route
    for head in find_heads(model) if heads is None else heads:
        found |= {p: "a head" for p in head.parameters() if not isinstance(found.get(p), str)}

    # A distributed checkpoint knows a group by its place, so this order is part of its format.
    forms = [PLAIN, TRANSPOSED, STACKED]
    members: dict[int, list[tuple[str, Tensor]]] = {}
    rest: list[tuple[str, Tensor]] = []
    for name, p in model.named_parameters():
        if not p.requires_grad:
            continue
        routed, route = RoutedName(name), found[p]
        if isinstance(route, str):
            routed.reason = route
            rest.append((routed, p))
        else:
            forms += [] if route in forms else [route]
            members.setdefault(forms.index(route), []).append((routed, p))

    groups = ParamGroups(
        {"params": members[i], "use_muon": True, **forms[i]} for i in sorted(members)
    )
    if not groups:
        _bridge.warn("param_groups found nothing for Muon; print the groups to see why")
    if rest:
        groups.append({**(adamw or {}), "params": rest, "use_muon": False})
    return groups
