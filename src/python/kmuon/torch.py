"""A drop-in replacement for `torch.optim.Muon`, and SOAP."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed import ProcessGroup
from torch.optim.optimizer import ParamsT

from . import _bridge
from ._mismatch import predates_adamw
from ._model import param_groups
from ._optimizer import FLATTEN, Optimizer, StepReport
from ._regroup import load_groups
from ._rules import JORDAN, MUON, Group
from ._soap import SOAP

__all__ = ["SOAP", "Muon", "StepReport", "load_groups", "param_groups"]


class _UnlessScheduled(int):
    """PyTorch's default number of steps, which gives way to a schedule's own."""


_FIVE = _UnlessScheduled(5)


class Muon(Optimizer):
    """`torch.optim.Muon`, with these additions. Each can also be set for one group.

    fold: "flatten" takes a convolution as [outputs, all else]; "stack" takes a batch of matrices.
    split: the number of equal blocks of outputs, or their sizes, as for a fused QKV matrix.
    split_repeats: how often those blocks recur along the outputs; a block's repeats are one matrix.
    output_axes, input_axes: the axes that make a matrix, in place of a fold. Others count matrices.
    transposed: the weights are [inputs, outputs].
    blocks: [(offset, shape), ...] that cover a flat weight. Each is stepped as a parameter of that
        shape would be.
    schedule: a name such as "polar-express", or rows of (a, b, c), in place of `ns_coefficients`.
        Unless `ns_steps` is given, it takes its own number of steps.
    precision: of the iteration: "fast", "int16", "bf16", "fp16", "fp32" or "fp64".
    cautious_decay, normuon, normuon_beta2: those variants.
    hyperball: each matrix keeps its first norm, and moves by `lr` times that. There is no weight
        decay and no `adjust_lr_fn` then. A matrix of zeros is refused.
    tolerance, scaling, algorithm, runs, engine, deflation, rcond: as in `kmuon.orthogonalize`.
    master_weights: 16-bit weights get an fp32 master, and fp32 state.

    These are for the whole optimizer:

    clip: the largest 2-norm of all gradients together. It is also an attribute.
    process_group: its ranks hold the same parameters and gradients, and share the work.
    capturable: after one step, a CUDA graph may capture the next. Its replays read `lr` if that is
        a tensor on the GPU. It does not deflate, and refuses settings for which it would wait.
    workspace_cap: the most bytes of scratch memory, which comes from PyTorch's allocator.

    A group with `use_muon=False` is `torch.optim.AdamW`, with its keys and defaults. A scheduler
    that cycles the momentum also cycles that group's first beta.
    `last_step` is the report of the latest step, or None before the first.
    """

    _rule = MUON

    def __init__(
        self,
        params: ParamsT,
        lr: float | torch.Tensor = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = JORDAN,
        eps: float = 1e-7,
        ns_steps: int = _FIVE,
        adjust_lr_fn: str | None = None,
        *,
        fold: str = FLATTEN,
        split: int | Sequence[int] = 1,
        transposed: bool = False,
        schedule: str | Sequence[Sequence[float]] | None = None,
        precision: str = "fast",
        cautious_decay: bool = False,
        normuon: bool = False,
        normuon_beta2: float = 0.95,
        tolerance: float | None = None,
        scaling: str = "frobenius",
        algorithm: str = "auto",
        runs: Sequence[int] = (),
        engine: str = "auto",
        split_repeats: int = 1,
        output_axes: _bridge.Axes = (),
        input_axes: _bridge.Axes = (),
        deflation: str = "auto",
        rcond: float | None = None,
        master_weights: bool = False,
        hyperball: bool = False,
        blocks: _bridge.Blocks = (),
        clip: float | None = None,
        process_group: ProcessGroup | None = None,
        capturable: bool = False,
        workspace_cap: int | None = None,
    ) -> None:
        self.capturable = capturable
        self._steps_given = ns_steps is not _FIVE
        defaults = dict(
            lr=lr,
            weight_decay=weight_decay,
            momentum=momentum,
            nesterov=nesterov,
            ns_coefficients=ns_coefficients,
            eps=eps,
            ns_steps=ns_steps if self._steps_given else 5,
            adjust_lr_fn=adjust_lr_fn,
            fold=fold,
            split=split,
            transposed=transposed,
            schedule=schedule,
            precision=precision,
            cautious_decay=cautious_decay,
            normuon=normuon,
            normuon_beta2=normuon_beta2,
            tolerance=tolerance,
            scaling=scaling,
            algorithm=algorithm,
            runs=runs,
            engine=engine,
            split_repeats=split_repeats,
            output_axes=output_axes,
            input_axes=input_axes,
            deflation=deflation,
            rcond=rcond,
            master_weights=master_weights,
            hyperball=hyperball,
            blocks=blocks,
        )
        super().__init__(params, defaults, clip, process_group, workspace_cap)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_steps_given": self._steps_given}

    def _inherit(self, saved: Group, own: Group, may_be_pytorchs: bool) -> None:
        setters = MUON.step_setters(own) if self._rule_of(own) is MUON else set()
        # A partial load of PyTorch's checkpoint leaves the settings, but brings its five steps.
        are_left = may_be_pytorchs and all(saved.get(key) == own[key] for key in setters)
        # Where a state_dict lacks the settings that chose the steps, the steps stay too.
        if setters - saved.keys() or (setters and are_left and saved.get("ns_steps") == 5):
            saved.update(ns_steps=own["ns_steps"], ns_coefficients=own["ns_coefficients"])
        super()._inherit(saved, own, may_be_pytorchs)

    def __setstate__(self, state: dict[str, Any]) -> None:
        for group in filter(predates_adamw, state["param_groups"]):
            group["use_muon"] = True
        super().__setstate__(state)

    def _complete(self, group: Group, given: set[str]) -> None:
        super()._complete(group, given)
        if not self._steps_given and "ns_steps" not in given and MUON.step_setters(group):
            group["ns_steps"] = MUON.own_steps(group)
