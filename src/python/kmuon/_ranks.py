"""The ranks that step together. One rank's error becomes every rank's, so that none waits."""

import contextlib
import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.distributed_c10d import _get_process_group_store

from . import _core
from ._transport import Transport

# What another rank's error may arrive as. Its own class may not survive pickling.
ERRORS = (ValueError, TypeError, _core.Error, RuntimeError, MemoryError)


@dataclass
class Findings:
    """One rank's inside `together`, and afterwards those of all."""

    is_stale: bool = False  # on any rank. The facts then count for nothing.
    facts: list[str] = field(default_factory=list)  # which decide the collectives that follow


class Ranks:
    def __init__(self, group: dist.ProcessGroup | None, device: torch.device):
        """Without a group, this process alone."""
        self.group = group
        self._transport = None if group is None else Transport(group, device)
        self._last_met = 0  # the same number on all ranks, and another after each meeting

    def any(self, flag: bool) -> bool:
        return bool(self._transport.largest([flag])[0]) if self._transport else flag

    @contextlib.contextmanager
    def together(self) -> Iterator[Findings]:
        """One collective at the end of the block, which itself must not communicate."""
        findings = Findings()
        try:
            yield findings
        except Exception as error:
            self._meet(findings, error)
            raise
        self._meet(findings, None)

    def _meet(self, findings: Findings, error: Exception | None) -> None:
        if self._transport is None:
            return
        digest = zlib.crc32(repr(findings.facts).encode())
        has_failed, is_stale, highest, minus_lowest, self._last_met = self._transport.largest(
            [error is not None, findings.is_stale, digest, -digest, time.time_ns()]
        )
        findings.is_stale = bool(is_stale)
        if has_failed:
            self._raise_first(error)
        elif not is_stale and highest != -minus_lowest:
            self._raise_difference(findings.facts)

    def gather(self, value: Any) -> list[Any]:
        values = [None] * dist.get_world_size(self.group)
        dist.all_gather_object(values, value, self.group)
        return values

    def _raise_first(self, own: Exception | None) -> None:
        """On the ranks that have no error of their own."""
        kind = next((kind for kind in ERRORS if isinstance(own, kind)), None)
        told = (kind, str(own)) if kind else (_core.Error, repr(own))
        for rank, failure in enumerate(self.gather(None if own is None else told)):
            if failure and own is None:
                raise failure[0](f"rank {rank}: {failure[1]}")

    def _raise_difference(self, own: list[str]) -> None:
        facts = list(map(set, self.gather(own)))
        for rank in range(1, len(facts)):
            for one, other in ((0, rank), (rank, 0)):
                if extra := facts[one] - facts[other]:
                    raise ValueError(
                        f"ranks disagree: on rank {one}, but not on rank {other}, {min(extra)}"
                    )
        raise ValueError("ranks disagree on the order of their parameters")

    def all_come_within(self, seconds: float) -> bool:
        """Whether all ranks call this. The first to lose patience says no, for all until they meet.

        It goes through the group's store, because a collective cannot be taken back.
        """
        assert self.group is not None
        store, key = _get_process_group_store(self.group), f"kmuon/{self._last_met}"
        deadline = time.monotonic() + seconds
        is_last = store.add(f"{key}/count", 1) == self.group.size()
        while not is_last and not store.check([key]) and time.monotonic() < deadline:
            time.sleep(0.01)
        return bool(store.compare_set(key, "", "all" if is_last else "some") == b"all")
