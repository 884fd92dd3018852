"""A drop-in replacement for `torch.optim.Muon`, and SOAP."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.optim.optimizer import ParamsT

from . import _bridge, _core, _groups
from ._groups import JORDAN, Group
from ._optimizer import FLATTEN, Optimizer, Session, StepReport, settle
from ._soap import SOAP

__all__ = ["SOAP", "Muon", "StepReport"]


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
    schedule: a name such as "polar-express", or rows of (a, b, c), in place of `ns_coefficients`.
        Unless `ns_steps` is given, it takes its own number of steps.
    precision: of the iteration: "fast", "int16", "bf16", "fp16", "fp32" or "fp64".
    cautious_decay, normuon, normuon_beta2: those variants.
    tolerance, scaling, algorithm, runs, engine, deflation, rcond: as in `kmuon.orthogonalize`.

    `last_step` is the report of the latest step, or None before the first.
    """

    _rule = "Muon"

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
    ) -> None:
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
        )
        self._warned_keys: set[tuple[int, str]] = set()
        super().__init__(params, defaults)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_steps_given": self._steps_given}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Where a state_dict lacks the settings that chose the steps, the steps stay too.
        for old, new in zip(getattr(self, "param_groups", []), state["param_groups"], strict=False):
            if _groups.step_setters(old) - new.keys():
                new.update(ns_steps=old["ns_steps"], ns_coefficients=old["ns_coefficients"])
        super().__setstate__(state)
        for group in (self.defaults, *self.param_groups):
            group.update(_groups.NEWER_DEFAULTS | group)
        self._warned_keys = getattr(self, "_warned_keys", set())

    def _admit(self, number: int, group: Group, given: set[str]) -> None:
        if not self._steps_given and "ns_steps" not in given and _groups.step_setters(group):
            group["ns_steps"] = _groups.own_steps(group)
        _groups.check(number, group, self._rule, _groups.settings)
        _groups.warn_about_keys(number, group, self._warned_keys)

    def _core_settings(self) -> list[str]:
        for number, group in enumerate(self.param_groups):
            _groups.warn_about_keys(number, group, self._warned_keys)
        return list(map(_groups.settings, self.param_groups))

    def _state_setting(self, group: Group) -> object:
        return group["normuon"]

    def _buffers(self, state: Group) -> Iterable[torch.Tensor | None]:
        return state.get("momentum_buffer"), state.get("row_moment")

    def _join(self, session: Session, number: int, name: str, p: torch.Tensor) -> None:
        group = self.param_groups[number]
        form = _groups.form(group, p.ndim)
        models = {"momentum_buffer": torch.empty_like(p, device="meta")}
        if group["normuon"]:
            shapes = _core.matrix_state("muon", _groups.settings(group), p.shape, form, False)
            models["row_moment"] = p.real.new_empty(shapes["row_moment"], device="meta")
        buffers = settle(self.state[p], models, name, p.device)
        buffers["momentum"] = buffers.pop("momentum_buffer")
        session.add(number, name, p, form, buffers, 1)  # Muon does not look at its clock
