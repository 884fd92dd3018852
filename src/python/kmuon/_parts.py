"""What the core takes as one parameter: a whole tensor, or one of the blocks of a flat weight."""

import math
import operator
from collections.abc import Sized
from typing import Any, NamedTuple

import torch

from . import _shards
from ._rules import Group, Rule


class Part(NamedTuple):
    """Blocks share the buffers that are shaped like the weight. Each has its own of the others."""

    shape: tuple[int, ...]
    offset: int = 0
    number: int = 0
    blocks: int = 0  # of its weight, if it is one of them

    @property
    def matrix_shape(self) -> tuple[int, ...]:
        """The core sees a vector as a matrix of one row."""
        return (1,) * (2 - len(self.shape)) + self.shape

    def name(self, of_weight: str) -> str:
        return f"{of_weight} (block {self.number})" if self.blocks else of_weight

    def key(self, buffer: str) -> str:
        return f"block{self.number}.{buffer}" if self.blocks else buffer

    def clock(self, steps: Any) -> torch.Tensor:
        """SOAP waits for each block's first gradient, so each counts its own steps."""
        counts = torch.as_tensor(steps)
        return counts[self.number] if self.blocks and counts.ndim else counts

    def view(self, tensor: torch.Tensor) -> torch.Tensor:
        """This rank's share of the part, in a tensor that is shaped and placed like the weight."""
        own = _shards.local(tensor).detach()
        if not self.blocks:
            return own if own.ndim >= 2 else own.view(1, own.numel())
        sharding = _shards.sharding(tensor)
        first = self.offset - sharding.shard * -(-len(tensor) // sharding.shards)
        held = own[max(first, 0) : max(first + math.prod(self.shape), 0)]
        return held if sharding.cuts else held.view(self.matrix_shape)

    def partition(self, p: torch.Tensor) -> Any:
        cuts = _shards.sharding(p).cuts
        if self.blocks and cuts:
            return self.matrix_shape, (), (self.offset, len(p))
        return self.matrix_shape, cuts, None


def parts_of(p: torch.Tensor, group: Group, rule: Rule) -> list[Part]:
    given = group["blocks"] if "blocks" in rule.own_defaults else None
    if given is None or (isinstance(given, Sized) and len(given) == 0):
        return [Part(tuple(p.shape))]
    if p.ndim != 1:
        raise ValueError(f"its group has blocks, but it has size {p.shape}; expected one axis")
    if len(_shards.sharding(p).cuts) > 1:
        raise ValueError("its group has blocks, but several mesh axes cut it; expected at most one")
    try:
        parts = [
            Part(tuple(map(operator.index, shape)), operator.index(offset), number, len(given))
            for number, (offset, shape) in enumerate(given)
        ]
    except (TypeError, ValueError):
        raise ValueError(f"blocks is {given}; expected pairs of an offset and a shape") from None
    # No step would change an element that lies in no block.
    end = 0
    for part in sorted(parts, key=lambda part: (part.offset, math.prod(part.shape))):
        if min(part.shape, default=0) < 0:
            raise ValueError(
                f"block {part.number} has shape {part.shape}; expected no negative side"
            )
        if part.offset != end:
            raise ValueError(
                f"block {part.number} has shape {part.shape} and starts at {part.offset}; expected "
                f"it to start at {end}, so that the blocks cover the weight once"
            )
        end += math.prod(part.shape)
    if end != len(p):
        raise ValueError(f"its blocks have {end} elements; expected its own {len(p)}")
    return parts
