"""A step of kmuon's PyTorch optimizers: they lend their tensors to the core, which steps."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import ProcessGroup

from . import _bridge, _groups, _shards, _state
from ._gradients import Gradients
from ._parts import parts_of
from ._ranks import Findings, Ranks
from ._resume import Resumable
from ._session import Member, Session
from ._signals import uninterrupted
from ._stream import is_capturing

# How long state_dict() waits to learn whether all ranks have called it. Rank 0 of a data-parallel
# program is the one that trainers call alone, and the one that has other work and comes late.
SECONDS_OF_RANK_0, SECONDS_OF_OTHERS = 5, 30


@dataclass(frozen=True)
class StepReport:
    skipped: bool
    reason: str  # why it was skipped
    gradient_norm: float  # of all gradients together, before clipping


def checked_clip(clip: float | None) -> float | None:
    if clip is not None and not 0 <= clip < math.inf:
        raise ValueError(f"clip is {clip}; expected a finite number of at least 0, or None")
    return None if clip is None else float(clip)


def checked_cap(cap: int | None) -> int | None:
    if cap is not None and not 0 <= cap < 2**63:
        raise ValueError(f"workspace_cap is {cap}; expected a number of bytes, or None")
    return None if cap is None else int(cap)


def _warn_of_skips(count: int, reason: str) -> None:
    which = "a step:" if count == 1 else f"{count} steps. In the last,"
    _bridge.warn(f"kmuon skipped {which} {reason}", RuntimeWarning)


class Stepping(Resumable):
    capturable = False
    workspace_cap: int | None = None
    _last_step: StepReport | None = None
    _is_behind = False  # a step has been queued since that report
    _process_group: ProcessGroup | None = None
    _ranks: Ranks | None = None  # until the first step
    _sessions: tuple[Session, ...] = ()
    _idle: tuple[torch.Tensor, ...] = ()
    _arrangement: list[object] | None = None
    _warned_keys: set[tuple[int, str]]

    @property
    def last_step(self) -> StepReport | None:
        """The report of the latest step, for which it waits; None before the first."""
        self._catch_up()
        return self._last_step

    def _catch_up(self) -> None:
        if not self._is_behind:
            return
        reports = [session.report() for session in self._sessions]
        self._is_behind = any(s.capturable for s in self._sessions)  # a graph may replay it
        reason = "; ".join(report.reason for report in reports if report.skipped)
        norm = math.hypot(*(report.norm for report in reports))
        self._last_step = StepReport(bool(reason), reason, norm)
        for report in reports:
            if report.skips:
                _warn_of_skips(report.skips, report.reason)

    @torch.compiler.disable  # type: ignore[misc, untyped-decorator]
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates all parameters that have gradients or, if one of those is not finite, none."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        with uninterrupted(), torch.set_grad_enabled(False):
            self._step()
        return loss

    def _step(self) -> None:
        ranks = self._ranks = self._ranks or self._find_ranks()
        # All that can fail on one rank alone comes before the ranks meet.
        with ranks.together() as findings:
            for number, group in enumerate(self.param_groups):
                rule = self._rule_of(group)
                rule.update_steps(group)
                _groups.warn_about_keys(number, group, rule, self._warned_keys)
            findings.is_stale = self._current_arrangement() != self._arrangement or not all(
                session.is_current() for session in self._sessions
            )
            gradients = [] if findings.is_stale else self._prepare_sessions(findings)
        if is_capturing() and (findings.is_stale or not self.capturable):
            raise RuntimeError(
                "to capture a step, make the optimizer with capturable=True, and first take a step "
                "with the same parameters and groups"
            )
        if findings.is_stale:
            ranks = self._open_sessions(ranks)
            with ranks.together() as findings:
                gradients = self._prepare_sessions(findings)
        self._step_sessions(ranks, gradients)

    def _prepare_sessions(self, findings: Findings) -> list[Gradients]:
        if checked_clip(self.clip) is not None and len(self._sessions) > 1:
            raise ValueError("clip needs all parameters on one device")
        if self.capturable and len(self._sessions) > 1:
            raise ValueError("capturable needs all parameters on one device")
        for session in self._sessions:
            session.configure()
        gradients = list(map(Gradients, self._sessions))
        findings.facts = [fact for own in gradients for fact in own.facts]
        return gradients

    def _step_sessions(self, ranks: Ranks, gradients: list[Gradients]) -> None:
        for own in gradients:
            own.place()
        if len(gradients) > 1:  # each device has a core, and those cannot decide together
            if ranks.any(any(not g.isfinite().all() for own in gradients for g in own.present)):
                self._catch_up()
                self._last_step = StepReport(True, "a gradient is not finite", math.nan)
                return _warn_of_skips(1, self._last_step.reason)
        known = [own.session.step(own.has_gradient, checked_clip(self.clip)) for own in gradients]
        self._is_behind = True
        if all(known) or (any(s.has_new_skips() for s in self._sessions) and not is_capturing()):
            self._catch_up()

    def _all_params(self) -> list[torch.Tensor]:
        return [p for group in self.param_groups for p in group["params"]]

    def _sharing_group(self) -> ProcessGroup | None:
        return _shards.common_group(self._all_params(), self._process_group)

    def _ranks_of(self, group: ProcessGroup | None) -> Ranks:
        return Ranks(group, next((p.device for p in self._all_params()), torch.device("cpu")))

    def _find_ranks(self) -> Ranks:
        return self._ranks_of(self._sharing_group())

    def _is_idle(self, p: torch.Tensor) -> bool:
        """It has never had a gradient."""
        return p.grad is None and not self.state.get(p)

    def _current_arrangement(self) -> list[object]:
        """What the sessions rest on, beside their tensors."""
        found: list[object] = [list(map(id, self.state.values()))]
        found += self.capturable, self.workspace_cap
        found.append(all(map(self._is_idle, self._idle)))
        for group in self.param_groups:
            rule = self._rule_of(group)
            found += id(group), rule, rule.form(group, (0, 0)), list(map(id, group["params"]))
            found += map(group.get, rule.layout_keys)
        return found

    def _members(self) -> list[Member]:
        """The parameters that are not idle."""
        members: list[Member] = []
        names: set[str] = set()
        for number, group in enumerate(self.param_groups):
            rule = self._rule_of(group)
            for i, p in enumerate(group["params"]):
                if self._is_idle(p):
                    continue
                name = _groups.name_of(number, group, i)
                if name in names:  # as each layer's own "weight" is
                    name += f" (group {number}, index {i})"
                names.add(name)
                _bridge.check_tensor(_shards.local(p), _groups.subject(name))
                with _groups.concerning(_groups.subject(name)):
                    parts = parts_of(p, group, rule)
                for part in parts:
                    state, own = self.state.get(p, {}), part.name(name)
                    layout = _state.checked_layout(state, own, p, part, group, rule)
                    members.append(Member(own, number, p, part, group, rule, layout))
        return members

    def _open_sessions(self, former: Ranks) -> Ranks:
        """Collective. Each block that may fail ends before the next message."""
        self._close_sessions()
        with former.together():
            ranks, cap = self._find_ranks(), checked_cap(self.workspace_cap)
        self._ranks = ranks
        by_device: dict[torch.device, list[Member]] = defaultdict(list)
        with ranks.together() as findings:
            for member in self._members():
                by_device[member.p.device].append(member)
                findings.facts.append(member.fact(self.state.get(member.p, {})))
        if ranks.group:  # a state_dict has the same dictionaries, and must not get their None
            self.state.update({p: dict(state) for p, state in self.state.items()})
        sessions = [
            Session(
                device,
                members,
                [self.state[m.p] for m in members],
                ranks.group,
                bool(self.capturable),
                cap,
            )
            for device, members in by_device.items()
        ]
        with ranks.together():
            for session in sessions:
                session.lend_state()
        for session in sessions:
            session.take_over()
        self._sessions = tuple(sessions)
        self._idle = tuple(p for p in self._all_params() if self._is_idle(p))
        self._arrangement = self._current_arrangement()
        return ranks

    def _close_sessions(self, through: ProcessGroup | None = None) -> None:
        """Collective. The state that only the cores have returns to `self.state`."""
        self._catch_up()
        for session in self._sessions:
            for p, key, matrix in session.held_state():
                assert session.transport is not None
                matrix = matrix.cpu() if through else matrix.to(session.transport.device)
                dist.all_reduce(matrix, group=through or session.transport.group)
                if self.state.get(p, {}).get(key, matrix) is None:  # else the caller has set it
                    self.state[p][key] = _shards.spread_as(p, matrix.to(p.device))
        self._sessions, self._arrangement, self._is_behind = (), None, False

    def consolidate_state_dict(self, to: int = 0) -> None:
        """Call it on every rank. Until the next step, any rank may then call `state_dict` alone.

        to: as for `ZeroRedundancyOptimizer`. The other ranks get the state as well.
        """
        with uninterrupted():
            if any(session.has_moving_state for session in self._sessions):
                self._close_sessions()

    def _is_spread(self) -> bool:
        values = (value for state in self.state.values() for value in state.values())
        return any(s.has_moving_state for s in self._sessions) and any(v is None for v in values)

    def state_dict(self) -> dict[str, Any]:
        self._catch_up()
        if self._is_spread():
            self._consolidate_if_all_come()
        return super().state_dict()

    def _consolidate_if_all_come(self) -> None:
        assert self._ranks and self._ranks.group
        is_hasty = self._ranks.group.rank() == 0 and not any(s.is_sharded for s in self._sessions)
        seconds = SECONDS_OF_RANK_0 if is_hasty else SECONDS_OF_OTHERS
        with uninterrupted():
            if not self._ranks.all_come_within(seconds):
                raise RuntimeError(
                    "this optimizer's state is spread over the ranks, and not all of them have "
                    "called state_dict(); first call consolidate_state_dict() on every rank"
                )
            self._close_sessions()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        with uninterrupted():
            self._catch_up()
            super().load_state_dict(state_dict)

    def __getstate__(self) -> dict[str, Any]:
        if self._is_spread():
            raise TypeError(
                "this optimizer's state is spread over the ranks; first call "
                "consolidate_state_dict() on every rank"
            )
        self._catch_up()
        own = {name: getattr(self, name) for name in ("clip", "capturable", "workspace_cap")}
        return super().__getstate__() | own

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._warned_keys = getattr(self, "_warned_keys", set())
        # Ranks that have loaded nothing will ask those sessions for their state.
        self._sessions = tuple(session for session in self._sessions if session.has_moving_state)
        self._arrangement, self._is_behind = None, False
