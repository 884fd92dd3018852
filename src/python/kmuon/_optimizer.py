"""What kmuon's PyTorch optimizers share: they lend their tensors to the core, which steps."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.distributed import ProcessGroup
from torch.optim.optimizer import ParamsT

from . import _bridge, _groups, _shards
from ._resume import Resumable
from ._rules import ADAMW, Group
from ._session import Member, Session
from ._transport import Transport


class UnlessAxes(str):
    """The default fold, which gives way to axes."""


FLATTEN = UnlessAxes("flatten")


@dataclass(frozen=True)
class StepReport:
    skipped: bool
    reason: str  # why it was skipped
    gradient_norm: float  # of all gradients together, before clipping


def _checked_clip(clip: float | None) -> float | None:
    if clip is not None and not 0 <= clip < math.inf:
        raise ValueError(f"clip is {clip}; expected a finite number of at least 0, or None")
    return None if clip is None else float(clip)


class Optimizer(Resumable):
    last_step: StepReport | None = None
    _is_built = True
    _fold_given = False
    _process_group: ProcessGroup | None = None
    _transport: Transport | None = None

    def __init__(
        self,
        params: ParamsT,
        defaults: Group,
        clip: float | None,
        process_group: ProcessGroup | None,
    ) -> None:
        if isinstance(defaults["lr"], torch.Tensor) and defaults["lr"].numel() != 1:
            raise ValueError(f"lr has {defaults['lr'].numel()} elements; expected one")
        self.clip, self._process_group = _checked_clip(clip), process_group
        self._fold_given = defaults["fold"] is not FLATTEN
        self._warned_keys: set[tuple[int, str]] = set()
        self._forget_sessions()
        self._is_built = False  # one search for overlaps serves all of these groups
        super().__init__(params, _bridge.plain(defaults))
        self._is_built = True
        _groups.warn_about_overlaps(self.param_groups, 0)

    def add_param_group(self, param_group: Group) -> None:
        given = set(param_group) if isinstance(param_group, dict) else set()
        super().add_param_group(param_group)
        group = self.param_groups.pop()  # until it has passed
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
        _groups.check(number, group, rule)
        _groups.warn_about_keys(number, group, rule, self._warned_keys)
        self.param_groups.append(group)
        if self._is_built:
            _groups.warn_about_overlaps(self.param_groups, number)

    def _complete(self, group: Group, given: set[str]) -> None:
        """A new group of the optimizer's own rule, whose caller has set the keys in `given`."""
        group.update({key: _bridge.plain(group[key]) for key in self.defaults})
        if not self._fold_given and "fold" not in given:
            group["fold"] = _bridge.form(group | {"fold": None}, "flatten", 0)[0]

    def __getstate__(self) -> dict[str, Any]:
        if any(buffers.moving for session in self._sessions for buffers in session.buffers):
            raise TypeError("this optimizer's state is spread over the ranks; use state_dict()")
        return super().__getstate__() | {"_fold_given": self._fold_given, "clip": self.clip}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._warned_keys = getattr(self, "_warned_keys", set())
        self._forget_sessions()

    def state_dict(self) -> dict[str, Any]:
        saved = super().state_dict()
        moving: dict[int, Group] = defaultdict(dict)
        for session in self._sessions:
            for state, key, tensor in session.moving_state():
                moving[id(state)][key] = tensor
        for number, state in saved["state"].items():
            if id(state) in moving:
                saved["state"][number] = state | moving[id(state)]
        return saved

    def _forget_sessions(self) -> None:
        self._sessions: list[Session] = []
        self._idle: list[torch.Tensor] = []  # parameters that have never had a gradient
        self._arrangement: list[object] = []

    def _current_arrangement(self) -> list[object]:
        """What the sessions rest on, beside their tensors."""
        found: list[object] = [list(map(id, self.state.values()))]
        found.append([p.grad is None and not self.state.get(p) for p in self._idle])
        for group in self.param_groups:
            rule = self._rule_of(group)
            found += id(group), rule, rule.form(group, (0, 0)), list(map(id, group["params"]))
            found += map(group.get, rule.layout_keys)
        return found

    def _open_sessions(self) -> None:
        for session in self._sessions:
            for state, key, tensor in session.moving_state():
                state[key] = tensor
        self._forget_sessions()
        members: dict[torch.device, dict[str, Member]] = defaultdict(dict)
        for number, group in enumerate(self.param_groups):
            for i, p in enumerate(group["params"]):
                name, is_idle = (
                    _groups.name_of(number, group, i),
                    p.grad is None and not self.state.get(p),
                )
                if is_idle:
                    self._idle.append(p)
                else:
                    _bridge.check_tensor(_shards.local(p), _groups.subject(name))
                if name in members[p.device]:  # as each layer's own "weight" is
                    name += f" (group {number}, index {i})"
                rule = self._rule_of(group)
                members[p.device][name] = Member(
                    name, p, group, rule, None if is_idle else self.state[p]
                )
        params = [p for group in self.param_groups for p in group["params"]]
        ranks = _shards.common_group(params, self._process_group)
        self._sessions = [
            Session(device, list(own.values()), ranks)
            for device, own in members.items()
            if device.type in _bridge.DEVICES
        ]
        for session in self._sessions:
            session.take_over()
        self._transport = self._sessions[0].transport if self._sessions else None
        self._arrangement = self._current_arrangement()

    def _step_sessions(self) -> tuple[str, float]:
        clip, sessions = (
            _checked_clip(self.clip),
            [s for s in self._sessions if s.params or s.transport],
        )
        if len(sessions) > 1:  # each device has a core, and those cannot decide together
            if clip is not None:
                raise ValueError("clip needs all parameters on one device")
            is_bad = any(not g.isfinite().all() for s in sessions for g in s.gradients())
            if self._transport.any(is_bad) if self._transport else is_bad:
                return "a gradient is not finite", math.nan
        done = [session.step(clip) for session in sessions]
        return "; ".join(why for why, _ in done if why), math.hypot(*(norm for _, norm in done))

    @torch.compiler.disable  # type: ignore[misc, untyped-decorator]
    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates all parameters that have gradients or, if one of those is not finite, none."""
        with torch.enable_grad():
            loss = None if closure is None else closure()
        for number, group in enumerate(self.param_groups):
            _groups.warn_about_keys(number, group, self._rule_of(group), self._warned_keys)
        has_moved = self._current_arrangement() != self._arrangement or not all(
            session.is_current() for session in self._sessions
        )
        if self._transport.any(has_moved) if self._transport else has_moved:
            self._open_sessions()
        for session in self._sessions:
            session.configure()
        reason, norm = self._step_sessions()
        self.last_step = StepReport(bool(reason), reason, norm)
        if reason:
            _bridge.warn(f"kmuon skipped a step: {reason}", RuntimeWarning)
        return loss
