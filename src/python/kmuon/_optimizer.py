"""What kmuon's PyTorch optimizers share: they lend their tensors to the core, which steps."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.optim.optimizer import ParamsT
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from . import _bridge, _core, _groups
from ._groups import Group

Buffers = dict[str, torch.Tensor]


class UnlessAxes(str):
    """The default fold, which gives way to axes."""


FLATTEN = UnlessAxes("flatten")


@dataclass(frozen=True)
class StepReport:
    skipped: bool
    reason: str  # why it was skipped
    gradient_norm: float  # of all gradients together


def _capsule(tensor: torch.Tensor | None) -> object:
    if tensor is None:
        return None
    if tensor.requires_grad or tensor.is_neg() or tensor.is_conj():
        tensor = tensor.detach().resolve_conj().resolve_neg()
    return to_dlpack(tensor if tensor.ndim >= 2 else torch.atleast_2d(tensor))


def settle(state: Group, models: Buffers, name: str, device: torch.device) -> Buffers:
    """Gives the state these keys, each with its model's type and layout. New ones are zeros."""
    for key, model in models.items():
        old = state.get(key)
        if old is not None and old.shape != model.shape:
            raise ValueError(
                f"the {key} of {_groups.subject(name)} is {old.shape}; expected {model.shape}"
            )
        wanted = (model.stride(), model.dtype, device)
        if old is None or (old.stride(), old.dtype, old.device) != wanted:
            fresh = torch.zeros_like(model, device=device)
            state[key] = fresh if old is None else fresh.copy_(old)
    return {key: state[key] for key in models}


class Session:
    """The core's view of one device's parameters, for as long as none of them moves."""

    def __init__(self, role: str, device: torch.device, settings: Iterable[str]):
        self.core = _core.Stepper(role, device.type != "cpu", torch.get_num_threads())
        self.device = device
        self.parameters: dict[str, torch.Tensor] = {}
        self.lent: list[torch.Tensor] = []  # aliases, which keep that memory alive
        self.configure(settings)

    def configure(self, settings: Iterable[str]) -> None:
        for number, text in enumerate(settings):
            self.core.configure(number, text)

    def add(
        self,
        group: int,
        name: str,
        p: torch.Tensor,
        form: _bridge.Form,
        buffers: Mapping[str, torch.Tensor],
        clock: int,
    ) -> None:
        """The core sees a vector as a matrix of one row."""
        capsules = {key: to_dlpack(buffer.detach()) for key, buffer in buffers.items()}
        self.core.add(group, name, _capsule(p), form, capsules, clock)
        self.parameters[name] = p
        self.lent += [tensor.detach() for tensor in (p, *buffers.values())]

    def step(self, rule: str) -> tuple[str, float]:
        for name, p in self.parameters.items():
            if p.grad is not None and p.grad.layout != torch.strided:
                raise RuntimeError(
                    f"{rule} does not support sparse gradients, but {_groups.subject(name)} has one"
                )
        if self.device.type != "cpu":
            torch.cuda.current_stream(self.device).synchronize()
        parameters = self.parameters.values()
        reason, norm = self.core.step([_capsule(p.grad) for p in parameters])
        if not reason:
            torch.autograd.graph.increment_version([p for p in parameters if p.grad is not None])
        return reason, norm


class Optimizer(torch.optim.Optimizer):
    last_step: StepReport | None = None
    _rule: str
    _is_built = True
    _fold_given = False

    def __init__(self, params: ParamsT, defaults: Group) -> None:
        if isinstance(defaults["lr"], torch.Tensor) and defaults["lr"].numel() != 1:
            raise ValueError(f"lr has {defaults['lr'].numel()} elements; expected one")
        self._fold_given = defaults["fold"] is not FLATTEN
        self._forget_sessions()
        self._is_built = False  # one search for overlaps serves all of these groups
        super().__init__(params, _bridge.plain(defaults))
        self._is_built = True
        _groups.warn_about_overlaps(self.param_groups, 0)

    def _admit(self, number: int, group: Group, given: set[str]) -> None:
        """Completes and checks a new group, whose caller has set the keys in `given`."""
        raise NotImplementedError

    def _core_settings(self) -> list[str]:
        """For each of the core's groups."""
        raise NotImplementedError

    def _state_setting(self, group: Group) -> object:
        """What decides which buffers a parameter has."""
        raise NotImplementedError

    def _buffers(self, state: Group) -> Iterable[torch.Tensor | None]:
        raise NotImplementedError

    def _join(self, session: Session, number: int, name: str, p: torch.Tensor) -> None:
        raise NotImplementedError

    def _step(self, session: Session) -> tuple[str, float]:
        return session.step(self._rule)

    def _forget_sessions(self) -> None:
        self._sessions: list[Session] = []
        self._arrangement: list[object] = []

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_fold_given": self._fold_given}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A state_dict of another optimizer, or of an older kmuon, lacks some settings.
        # Those then stay as they are.
        for old, new in zip(getattr(self, "param_groups", []), state["param_groups"], strict=False):
            new.update({key: old[key] for key in self.defaults if key in old and key not in new})
        super().__setstate__(state)
        self._forget_sessions()

    def state_dict(self) -> dict[str, Any]:
        saved = super().state_dict()
        saved["param_groups"] = _bridge.plain(saved["param_groups"])
        return saved

    def add_param_group(self, param_group: Group) -> None:
        given = set(param_group) if isinstance(param_group, dict) else set()
        super().add_param_group(param_group)
        group = self.param_groups.pop()  # until it has passed
        number = len(self.param_groups)
        group.update({key: _bridge.plain(group[key]) for key in self.defaults})
        if not self._fold_given and "fold" not in given:
            group["fold"] = _groups.form(group | {"fold": None}, 0)[0]
        self._admit(number, group, given)
        self.param_groups.append(group)
        if self._is_built:
            _groups.warn_about_overlaps(self.param_groups, number)

    def _current_arrangement(self) -> list[object]:
        """All that a session rests on."""
        found: list[object] = [torch.get_num_threads()]
        for group in self.param_groups:
            found.append((_groups.form(group, 0), self._state_setting(group)))
            for p in group["params"]:
                if state := self.state.get(p):
                    found += (id(p), p.data_ptr(), p.shape, p.stride())
                    found += [b.data_ptr() for b in self._buffers(state) if b is not None]
                else:
                    found.append(p.grad is None)
        return found

    def _open_sessions(self, settings: list[str]) -> None:
        self._forget_sessions()
        sessions: dict[torch.device, Session] = {}
        for number, group in enumerate(self.param_groups):
            for i, p in enumerate(group["params"]):
                if p.grad is None and not self.state.get(p):
                    continue
                name = _groups.name_of(number, group, i)
                _bridge.check_tensor(p, _groups.subject(name))
                if p.device not in sessions:
                    sessions[p.device] = Session(self._rule.lower(), p.device, settings)
                if name in sessions[p.device].parameters:  # as each layer's own "weight" is
                    name += f" (group {number}, index {i})"
                self._join(sessions[p.device], number, name, p)
        self._sessions = list(sessions.values())
        self._arrangement = self._current_arrangement()

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates all parameters that have gradients or, if one of those is not finite, none."""
        with torch.enable_grad():
            loss = None if closure is None else closure()
        settings = self._core_settings()
        if self._current_arrangement() != self._arrangement:
            self._open_sessions(settings)
        for session in self._sessions:
            session.configure(settings)
        done = [self._step(session) for session in self._sessions]
        reason = "; ".join(why for why, _ in done if why)
        self.last_step = StepReport(bool(reason), reason, math.hypot(*(norm for _, norm in done)))
        if reason:
            _bridge.warn(f"kmuon skipped a step: {reason}", RuntimeWarning)
        return loss
