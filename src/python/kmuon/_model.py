"""Sorts a model's parameters into groups for Muon and for AdamW."""

from collections.abc import Iterable, Mapping
from typing import Any

from torch import nn

from ._rules import Group


class ParamGroups(list[Group]):
    def __repr__(self) -> str:
        lines = []
        for group in self:
            # An optimizer parts the names from the parameters.
            named = group["params"]
            if "param_names" in group:
                named = list(zip(group["param_names"], named, strict=True))
            title = "Muon" if group["use_muon"] else "AdamW"
            title += ", transposed" if group.get("transposed") else ""
            title += ", stacked" if group.get("fold") == "stack" else ""
            count, width = sum(p.numel() for _, p in named), max(len(name) for name, _ in named)
            lines.append(f"{title}: {len(named)} tensors, {count:,} weights")
            lines += [f"  {name:{width}}  {' × '.join(map(str, p.shape))}" for name, p in named]
        return "\n".join(lines)


def _heads(model: nn.Module) -> list[nn.Module]:
    getters = [getattr(module, "get_output_embeddings", None) for module in model.modules()]
    named = [head for get in getters if get is not None and (head := get()) is not None]
    linear: list[nn.Module] = [m for m in model.modules() if isinstance(m, nn.Linear)]
    return named or linear[-1:]


def param_groups(
    model: nn.Module,
    *,
    heads: Iterable[nn.Module] | None = None,
    adamw: Mapping[str, Any] | None = None,
) -> list[Group]:
    """Groups for `Muon` or `SOAP`, of the parameters that require gradients. Print them to check.

    AdamW gets embeddings, the output heads, and tensors that fold into vectors.

    heads: by default, what `get_output_embeddings()` returns, or else the last `nn.Linear`.
    adamw: keys for AdamW's group, such as its "lr".
    """
    modules = list(model.modules())
    outer: list[nn.Module] = [m for m in modules if isinstance(m, nn.Embedding | nn.EmbeddingBag)]
    outer += _heads(model) if heads is None else heads
    for_adamw = {p for module in outer for p in module.parameters()}
    # Hugging Face's Conv1D is a linear layer with the weights [inputs, outputs].
    transposed = {p for m in modules if type(m).__name__ == "Conv1D" for p in m.parameters()}
    kernels = {p for m in modules if hasattr(m, "kernel_size") for p in m.parameters()}

    hidden: Group = {"params": [], "use_muon": True}
    flipped: Group = {"params": [], "use_muon": True, "transposed": True}
    stacked: Group = {"params": [], "use_muon": True, "fold": "stack"}
    rest: Group = {**(adamw or {}), "params": [], "use_muon": False}
    for name, p in model.named_parameters():
        if p.ndim < 2 or not 1 < p.shape[0] < p.numel() or p in for_adamw:
            group = rest
        elif p.ndim == 3 and min(p.shape) > 1 and p not in kernels:  # as a layer's experts are
            group = stacked
        else:
            group = flipped if p in transposed else hidden
        if p.requires_grad:
            group["params"].append((name, p))
    return ParamGroups(group for group in (hidden, flipped, stacked, rest) if group["params"])
