"""A drop-in replacement for `torch.optim.Muon`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.optim.optimizer import ParamsT
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from . import _bridge, _core, _groups
from ._groups import JORDAN, Group

__all__ = ["Muon", "StepReport"]


class _UnlessScheduled(int):
    """PyTorch's default number of steps, which gives way to a schedule's own."""


class _UnlessAxes(str):
    """The default fold, which gives way to axes."""


_FIVE = _UnlessScheduled(5)
_FLATTEN = _UnlessAxes("flatten")


@dataclass(frozen=True)
class StepReport:
    skipped: bool
    reason: str  # why it was skipped
    gradient_norm: float  # of all gradients together


def _capsule(gradient: torch.Tensor | None) -> object:
    if gradient is None:
        return None
    if gradient.requires_grad or gradient.is_neg() or gradient.is_conj():
        gradient = gradient.detach().resolve_conj().resolve_neg()
    return to_dlpack(gradient)


class _Session:
    """The core's view of one device's parameters, for as long as none of them moves."""

    def __init__(self, device: torch.device):
        self.core = _core.Stepper(device.type != "cpu", torch.get_num_threads())
        self.device = device
        self.parameters: dict[str, torch.Tensor] = {}
        self.lent: list[torch.Tensor] = []  # aliases, which keep that memory alive

    def add(self, number: int, group: Group, name: str, p: torch.Tensor, state: Group) -> None:
        form = _groups.form(group, p.ndim)
        models = {"momentum_buffer": torch.empty_like(p, device="meta")}
        if group["normuon"]:
            outputs = _core.count_outputs(p.shape, form)
            models["row_moment"] = p.real.new_empty(outputs, device="meta")
        for key, model in models.items():
            old = state.get(key)
            if old is not None and old.shape != model.shape:
                raise ValueError(
                    f"the {key} of {_groups.subject(name)} is {old.shape}; expected {model.shape}"
                )
            if old is None or (old.stride(), old.dtype, old.device) != (
                model.stride(),
                model.dtype,
                p.device,
            ):
                fresh = torch.zeros_like(model, device=p.device)
                state[key] = fresh if old is None else fresh.copy_(old)
        tensors = [p.detach(), *(state[key].detach() for key in models)]
        weight, *buffers = map(to_dlpack, tensors)
        self.core.add(number, name, weight, form, buffers)
        self.parameters[name] = p
        self.lent += tensors

    def step(self) -> tuple[str, float]:
        for name, p in self.parameters.items():
            if p.grad is not None and p.grad.layout != torch.strided:
                raise RuntimeError(
                    f"Muon does not support sparse gradients, but {_groups.subject(name)} has one"
                )
        if self.device.type != "cpu":
            torch.cuda.current_stream(self.device).synchronize()
        parameters = self.parameters.values()
        reason, norm = self.core.step([_capsule(p.grad) for p in parameters])
        if not reason:
            torch.autograd.graph.increment_version([p for p in parameters if p.grad is not None])
        return reason, norm


class Muon(torch.optim.Optimizer):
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
    tolerance, scaling, algorithm, runs, engine, deflation: as in `kmuon.orthogonalize`.

    `last_step` is the report of the latest step, or None before the first.
    """

    last_step: StepReport | None = None
    _is_built = True
    _fold_given = False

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
        fold: str = _FLATTEN,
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
    ) -> None:
        if isinstance(lr, torch.Tensor) and lr.numel() != 1:
            raise ValueError(f"lr has {lr.numel()} elements; expected one")
        self._steps_given = ns_steps is not _FIVE
        self._fold_given = fold is not _FLATTEN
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
        )
        self._forget_sessions()
        self._warned_keys: set[tuple[int, str]] = set()
        self._is_built = False  # one search for overlaps serves all of these groups
        super().__init__(params, _bridge.plain(defaults))
        self._is_built = True
        _groups.warn_about_overlaps(self.param_groups, 0)

    def _forget_sessions(self) -> None:
        self._sessions: list[_Session] = []
        self._arrangement: list[object] = []

    def __getstate__(self) -> dict[str, Any]:
        given = {"_steps_given": self._steps_given, "_fold_given": self._fold_given}
        return super().__getstate__() | given

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A state_dict of torch.optim.Muon, or of an older kmuon, lacks some settings.
        # Those then stay as they are.
        for old, new in zip(getattr(self, "param_groups", []), state["param_groups"], strict=False):
            if _groups.step_setters(old) - new.keys():
                new.update(ns_steps=old["ns_steps"], ns_coefficients=old["ns_coefficients"])
            new.update({key: old[key] for key in self.defaults if key in old and key not in new})
        super().__setstate__(state)
        for group in (self.defaults, *self.param_groups):
            group.update(_groups.NEWER_DEFAULTS | group)
        self._forget_sessions()
        self._warned_keys = getattr(self, "_warned_keys", set())

    def state_dict(self) -> dict[str, Any]:
        saved = super().state_dict()
        saved["param_groups"] = _bridge.plain(saved["param_groups"])
        return saved

    def add_param_group(self, param_group: Group) -> None:
        steps_given = self._steps_given or "ns_steps" in param_group
        fold_given = self._fold_given or "fold" in param_group
        super().add_param_group(param_group)
        group = self.param_groups.pop()  # until it has passed
        number = len(self.param_groups)
        group.update({key: _bridge.plain(group[key]) for key in self.defaults})
        if not steps_given and _groups.step_setters(group):
            group["ns_steps"] = _groups.own_steps(group)
        if not fold_given:
            group["fold"] = _groups.form(group | {"fold": None}, 0)[0]
        _groups.check(number, group)
        self.param_groups.append(group)
        _groups.warn_about_keys(number, group, self._warned_keys)
        if self._is_built:
            _groups.warn_about_overlaps(self.param_groups, number)

    def _current_arrangement(self) -> list[object]:
        """All that a session rests on."""
        found: list[object] = [torch.get_num_threads()]
        for group in self.param_groups:
            found.append((_groups.form(group, 0), group["normuon"]))
            for p in group["params"]:
                if state := self.state.get(p):
                    buffers = [state.get("momentum_buffer"), state.get("row_moment")]
                    found += (id(p), p.data_ptr(), p.shape, p.stride())
                    found += [b.data_ptr() for b in buffers if b is not None]
                else:
                    found.append(p.grad is None)
        return found

    def _open_sessions(self) -> None:
        self._forget_sessions()
        sessions: dict[torch.device, _Session] = {}
        for number, group in enumerate(self.param_groups):
            settings = _groups.settings(group)
            for i, p in enumerate(group["params"]):
                if p.grad is None and not self.state.get(p):
                    continue
                name = _groups.name_of(number, group, i)
                _bridge.check_tensor(p, _groups.subject(name))
                if p.device not in sessions:
                    sessions[p.device] = _Session(p.device)
                if name in sessions[p.device].parameters:  # as each layer's own "weight" is
                    name += f" (group {number}, index {i})"
                sessions[p.device].core.configure(number, settings)
                sessions[p.device].add(number, group, name, p, self.state[p])
        self._sessions = list(sessions.values())
        self._arrangement = self._current_arrangement()

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates all parameters that have gradients or, if one of those is not finite, none."""
        with torch.enable_grad():
            loss = None if closure is None else closure()
        if self._current_arrangement() != self._arrangement:
            self._open_sessions()
        for number, group in enumerate(self.param_groups):
            _groups.warn_about_keys(number, group, self._warned_keys)
            for session in self._sessions:
                session.core.configure(number, _groups.settings(group))
        done = [session.step() for session in self._sessions]
        reason = "; ".join(why for why, _ in done if why)
        self.last_step = StepReport(bool(reason), reason, math.hypot(*(norm for _, norm in done)))
        if reason:
            _bridge.warn(f"kmuon skipped a step: {reason}", RuntimeWarning)
        return loss
