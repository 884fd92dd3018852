"""One step's gradients, lent to a session's core."""

import contextlib
from itertools import compress
from operator import attrgetter
from typing import Any

import torch

from . import _groups, _shards
from ._session import Session


class Gradients:
    """It keeps them alive for the core, and so must outlive the step."""

    def __init__(self, session: Session):
        """Not collective: those that must travel first, as partial sums must, wait for `place`."""
        self.session = session
        self.facts: list[str] = []
        self._waiting: list[int] = []
        self._shards: list[Any] = list(map(attrgetter("grad"), session.params))
        if session.is_plain:
            with contextlib.suppress(RuntimeError, BufferError):  # the other way names the cause
                self._lend()
                if not any(map(torch.Tensor.is_neg, self.present)):
                    return
        for i, p in enumerate(session.params):
            if (found := _shards.placements(p.grad)) not in (None, _shards.placements(p)):
                self.facts.append(f"the gradient of {self._subject(i)} has the placements {found}")
                self._waiting.append(i)
                self._shards[i] = None
            elif p.grad is not None:
                self._shards[i] = self._shard(i)
        self._lend()

    def place(self) -> None:
        """Collective."""
        if self._waiting:
            for i in self._waiting:
                self._shards[i] = self._shard(i)
            self._lend()

    def _lend(self) -> None:
        self.has_gradient = self.session.core.set_gradients(self.session.reader, self._shards)
        self.present: list[torch.Tensor] = list(compress(self._shards, self.has_gradient))

    def _subject(self, i: int) -> str:
        return _groups.subject(self.session.members[i].name)

    def _shard(self, i: int) -> torch.Tensor:
        p = self.session.params[i]
        assert p.grad is not None
        if p.grad.layout != torch.strided:
            raise RuntimeError(
                f"kmuon does not support sparse gradients, but {self._subject(i)} has one"
            )
        part, placed = self.session.members[i].part, _shards.placed_as(p, p.grad)
        own = part.view(placed) if part.blocks else _shards.local(placed)
        gradient = own.resolve_conj().resolve_neg()
        return -gradient if self.session.negated[i] else gradient
